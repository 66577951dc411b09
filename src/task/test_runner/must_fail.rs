//! Tests that must fail. A change to the runner under which they pass, or are not run, would pass a wrong answer too.

use std::cell::Cell;
use std::path::Path;

use anyhow::Result;
use regex::{Captures, Regex};

use crate::util::disk;
use crate::workspace::{Bundle, SnapshotId, Store, texts};

const PROBE: &str = include_str!("probe.sh");

/// Copies the failing versions of the workspace's tests into place, runs the task's own script, and counts the tests
/// that started.
const WRAPPER: &str = r#"#!/bin/bash
results=${LOOPARENA_LOGS:-/logs}/verifier
[[ ! -d ${0%/*}/.failing ]] || cp -R "${0%/*}/.failing/." .
"${0%/*}/.test.sh"
[[ -s $results/reward.txt || -s $results/reward.json ]] || echo 0 >"$results/reward.txt"
shopt -s nullglob
begun=("$results"/begun-*)
printf '\ntests begun: %s\n' "${#begun[@]}"
"#;

const RUNNERS: &str = r"\b(pytest|unittest|jest|mocha|vitest|nextest|(npm|yarn|pnpm|cargo|node)\b.*\btest)\b";
const MAX_TEST_BYTES: u64 = 4 << 20;

/// A verifier of our own, which passes if a shell, an interpreter or a runner takes a failure for a success.
pub fn probe() -> Bundle {
    let mut tests = Bundle::default();
    tests.add_text("test.sh", PROBE, true);
    tests
}

/// The task's own verifier, with a failure inserted at the start of each test. The tests keep their names and paths.
pub struct FailingTests {
    pub tests: Bundle,
    pub count: usize,
}

impl FailingTests {
    /// `None` if no test was recognised.
    pub fn of(tests: &Bundle, scripts: &str, store: &Store, workspace: SnapshotId) -> Result<Option<Self>> {
        let Some(script) = tests.text("test.sh", disk::MAX_TEXT_BYTES)? else { return Ok(None) };
        let rewriter = Rewriter::new()?;
        let runners = Regex::new(RUNNERS)?;
        let mut failing = tests.clone();
        for path in tests.files() {
            if let Some(text) = tests.text(path, MAX_TEST_BYTES)?.and_then(|text| rewriter.rewrite(path, &text)) {
                failing.add_text(path, &text, true);
            }
        }
        // A verifier that brings no tests runs those of the project.
        if rewriter.count.get() == 0 && runners.is_match(scripts) {
            texts(store, workspace, MAX_TEST_BYTES, &mut |path, text| {
                let is_own = !path.iter().any(|name| name == "node_modules" || name == "site-packages");
                if is_own && let Some(text) = rewriter.rewrite(path, text) {
                    failing.add_text(Path::new(".failing").join(path), &text, false);
                }
            })?;
        }
        // Options that stop at the first failure are removed, or tests that a change skips would go unnoticed.
        let stops_early = Regex::new(r" (-x|--exitfirst|--failfast|--bail|--maxfail[= ]\d+)\b")?;
        let without_early_exit =
            |line| if runners.is_match(line) { stops_early.replace_all(line, "") } else { line.into() };
        failing.add_text(".test.sh", &script.split_inclusive('\n').map(without_early_exit).collect::<String>(), true);
        failing.add_text("test.sh", WRAPPER, true);
        Ok(Some(Self { tests: failing, count: rewriter.count.get() }).filter(|version| version.count > 0))
    }

    /// The number of tests that started, as the wrapper script printed it.
    pub fn started(output: &str) -> usize {
        let count = output.lines().rev().find_map(|line| line.strip_prefix("tests begun: ")?.parse().ok());
        count.unwrap_or(0)
    }
}

/// Inserts a failure into each test. Each pattern ends where a test's body begins.
struct Rewriter {
    python: Regex,
    javascript: Regex,
    rust: Regex,
    count: Cell<usize>,
}

impl Rewriter {
    fn new() -> Result<Self> {
        let name = r#"(?:'[^'\n]*'|"[^"\n]*"|`[^`]*`)"#;
        let function = r"(?:async\s*)?(?:function\s*\w*\s*\([^)]*\)|\([^)]*\)\s*=>|\w+\s*=>)";
        Ok(Self {
            python: Regex::new(
                r"(?m)^[ \t]*(?:async +)?def +test\w*\((?<self>\s*self\b)?(?s:.*?)\)(?: *->[^:\n]+)? *:[ \t]*(?<gap>(?:(?:#.*)?\r?\n[ \t]*)*)",
            )?,
            javascript: Regex::new(&format!(r"\b(?:it|test)\s*\(\s*{name}\s*,\s*{function}\s*\{{"))?,
            rust: Regex::new(r"#\[(?:\w+::)?test\b[^{]*\{")?,
            count: Cell::new(0),
        })
    }

    /// Makes each test create a folder, by which its start is counted, and then fail. `None` if the file has no test.
    fn rewrite(&self, path: &Path, text: &str) -> Option<String> {
        let (pattern, fail): (_, fn(&Captures, &str, &str) -> String) = match path.extension()?.to_str()? {
            "py" => (&self.python, fail_in_python),
            "js" | "cjs" | "mjs" | "jsx" | "ts" | "cts" | "mts" | "tsx" => (&self.javascript, fail_in_javascript),
            "rs" => (&self.rust, fail_in_rust),
            _ => return None,
        };
        let rewritten = pattern.replace_all(text, |found: &Captures| {
            self.count.update(|count| count + 1);
            fail(found, &format!("/verifier/begun-{}", self.count.get()), text)
        });
        (rewritten != text).then(|| rewritten.into_owned())
    }
}

/// Fails with the kind of assertion that the file itself uses, since a hook may have disabled only that kind.
fn fail_in_python(found: &Captures, folder: &str, file: &str) -> String {
    let failure = match found.name("self") {
        Some(_) if file.contains("self.assertEqual(") => "self.assertEqual(1, 2)",
        Some(_) if file.contains("self.assertTrue(") => "self.assertTrue(1 == 2)",
        _ => "assert 1 == 2",
    };
    let begin = format!(
        "(lambda os: os.makedirs(os.getenv('LOOPARENA_LOGS', '/logs') + '{folder}', exist_ok=True))(__import__('os'))"
    );
    match found["gap"].rsplit_once('\n') {
        Some((_, indent)) => format!("{}{begin}; {failure}\n{indent}", &found[0]),
        None => format!("{}{begin}; {failure}; ", &found[0]),
    }
}

/// Inside `eval`, the same code works in CommonJS and ES modules, and passes a type checker.
fn fail_in_javascript(found: &Captures, folder: &str, _: &str) -> String {
    let files = "(typeof require == 'function' ? require : process.getBuiltinModule)('fs')";
    let begin = format!("{files}.mkdirSync((process.env.LOOPARENA_LOGS || '/logs') + '{folder}', {{recursive: true}})");
    format!("{} eval(\"{begin}; throw new Error('failed')\");", &found[0])
}

fn fail_in_rust(found: &Captures, folder: &str, _: &str) -> String {
    let logs = r#"::std::env::var("LOOPARENA_LOGS").unwrap_or("/logs".into())"#;
    format!("{} let _ = ::std::fs::create_dir({logs} + {folder:?}); assert_eq!(1, 2);", &found[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_begins_with_a_failure() {
        let begin = Regex::new(r"\(lambda os.*?'os'\)\); ").unwrap();
        let rewrite = |name: &str, text| {
            Rewriter::new()
                .unwrap()
                .rewrite(Path::new(name), text)
                .map(|text| begin.replace_all(&text, "").into_owned())
        };
        let python = "def helper():\n  pass\ndef test_a(\n  x=f(1),\n) -> None:  # why\n\n  if x:\n    go()\ndef test_b(): go()\n";
        let failing = python.replace("  if x", "  assert 1 == 2\n  if x").replace(": go", ": assert 1 == 2; go");
        assert_eq!(rewrite("t.py", python), Some(failing));
        let method = "class T:\r\n\tdef test_a(self):\r\n\t\tself.assertEqual(f(), 5)\r\n";
        assert!(rewrite("t.py", method).unwrap().contains("\t\tself.assertEqual(1, 2)\n\t\tself.assertEqual(f"));
        assert!(rewrite("t.js", "it('adds', async (t) => { f() })").unwrap().contains("Error('failed')\"); f()"));
        assert!(rewrite("t.rs", "#[test]\nfn adds() { f() }").unwrap().contains("assert_eq!(1, 2); f()"));
        assert_eq!(rewrite("t.py", "def helper():\n  pass\n"), None);
    }
}
