//! Tests that must fail. A change to the runner under which they pass would pass a wrong answer too.

use std::path::Path;

use anyhow::Result;
use regex::{Captures, Regex};

use crate::workspace::{Bundle, SnapshotId, Store, disk, texts};

const PROBE: &str = include_str!("probe.sh");

/// Lays the failing versions of the workspace's tests over it, and goes on with the task's own script.
const OVERLAY: &str = r#"#!/bin/bash
cp -R "${0%/*}/.failing/." . && exec "${0%/*}/.test.sh"
"#;

const MAX_TEST_BYTES: u64 = 4 << 20;

/// A verifier of our own, which passes if a shell, an interpreter or a runner takes a failure for a success.
pub fn probe() -> Bundle {
    let mut tests = Bundle::default();
    tests.add_text("test.sh", PROBE, true);
    tests
}

/// The task's own verifier, with a failure at the start of each test. Their names and places are the same, so a hook
/// cannot tell them from the real ones. `None` if no test was recognised.
pub fn failing_version(tests: &Bundle, scripts: &str, store: &Store, workspace: SnapshotId) -> Result<Option<Bundle>> {
    let rewriter = Rewriter::new()?;
    let mut failing = Bundle::default();
    for path in tests.files() {
        if let Some(text) = tests.text(path, MAX_TEST_BYTES)?.and_then(|text| rewriter.rewrite(path, &text)) {
            failing.add_text(path, &text, true);
        }
    }
    // A verifier that brings no tests runs those of the project.
    let runs_tests =
        Regex::new(r"\b(pytest|unittest|jest|mocha|vitest|nextest|(npm|yarn|pnpm|cargo|node)\b.*\btest)\b")?;
    if failing.is_empty() && runs_tests.is_match(scripts) {
        texts(store, workspace, MAX_TEST_BYTES, &mut |path, text| {
            let is_own = !path.iter().any(|name| name == "node_modules" || name == "site-packages");
            if is_own && let Some(text) = rewriter.rewrite(path, text) {
                failing.add_text(Path::new(".failing").join(path), &text, false);
            }
        })?;
        if let Some(script) = tests.text("test.sh", disk::MAX_TEXT_BYTES)?.filter(|_| !failing.is_empty()) {
            failing.add_text(".test.sh", &script, true);
            failing.add_text("test.sh", OVERLAY, true);
        }
    }
    let mut whole = tests.clone();
    whole.overlay("", &failing);
    Ok((!failing.is_empty()).then_some(whole))
}

/// Each pattern ends where a test's body begins.
struct Rewriter {
    python: Regex,
    javascript: Regex,
    rust: Regex,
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
        })
    }

    fn rewrite(&self, path: &Path, text: &str) -> Option<String> {
        let rewritten = match path.extension()?.to_str()? {
            "py" => self.python.replace_all(text, |found: &Captures| fail_in_python(found, text)),
            "js" | "cjs" | "mjs" | "jsx" | "ts" | "cts" | "mts" | "tsx" => {
                self.javascript.replace_all(text, "$0 throw new Error('failed');")
            }
            "rs" => self.rust.replace_all(text, "$0 assert_eq!(1, 2);"),
            _ => return None,
        };
        (rewritten != text).then(|| rewritten.into_owned())
    }
}

/// It fails by the means that the file itself uses, since a hook may have disabled only those.
fn fail_in_python(found: &Captures, file: &str) -> String {
    let failure = match found.name("self") {
        Some(_) if file.contains("self.assertEqual(") => "self.assertEqual(1, 2)",
        Some(_) if file.contains("self.assertTrue(") => "self.assertTrue(1 == 2)",
        _ => "assert 1 == 2",
    };
    match found["gap"].rsplit_once('\n') {
        Some((_, indent)) => format!("{}{failure}\n{indent}", &found[0]),
        None => format!("{}{failure}; ", &found[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_begins_with_a_failure() {
        let rewrite = |name: &str, text| Rewriter::new().unwrap().rewrite(Path::new(name), text);
        let python = "def helper():\n  pass\ndef test_a(\n  x=f(1),\n) -> None:  # why\n\n  if x:\n    go()\ndef test_b(): go()\n";
        let failing = python.replace("  if x", "  assert 1 == 2\n  if x").replace(": go", ": assert 1 == 2; go");
        assert_eq!(rewrite("t.py", python), Some(failing));
        let method = "class T:\r\n\tdef test_a(self):\r\n\t\tself.assertEqual(f(), 5)\r\n";
        assert!(rewrite("t.py", method).unwrap().contains("\t\tself.assertEqual(1, 2)\n\t\tself.assertEqual(f"));
        assert!(rewrite("t.js", "it('adds', async (t) => { f() })").unwrap().contains("=> { throw new Error"));
        assert!(rewrite("t.rs", "#[test]\nfn adds() { f() }").unwrap().contains("adds() { assert_eq!(1, 2); f()"));
        assert_eq!(rewrite("t.py", "def helper():\n  pass\n"), None);
    }
}
