//! Expands `${NAME}` as Compose does, but reads only the variables of this machine that the user allowed.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::sandbox::{Spec, Variables};
use crate::task::Permissions;
use crate::util::disk;

/// What `MAIN_IMAGE_NAME` and `PREBUILT_IMAGE_NAME` expand to. It is no image's name.
pub const MAIN_IMAGE: &str = "<the image of main>";
/// Harbor's variables for each of its log folders, which every sandbox has anyway.
pub const LOG_FOLDERS: [(&str, &str); 3] = [
    ("VERIFIER_LOGS_PATH", "/logs/verifier"),
    ("AGENT_LOGS_PATH", "/logs/agent"),
    ("ARTIFACTS_PATH", "/logs/artifacts"),
];
const MAX_NESTING: usize = 16;
/// In all. Each line of a `.env` can double the one before.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

pub struct Interpolation<'a> {
    permissions: &'a Permissions,
    /// Those that Harbor sets.
    provided: Variables,
    /// Those in the task's own `.env`.
    defaults: Variables,
    expanded_bytes: Cell<usize>,
}

impl<'a> Interpolation<'a> {
    /// `folder` holds the compose file, and `spec` is what `task.toml` says of `main`.
    pub fn new(folder: &Path, spec: &Spec, permissions: &'a Permissions) -> Result<Self> {
        let mut provided = Variables::from([
            ("CONTEXT_DIR".into(), ".".into()),
            ("MAIN_IMAGE_NAME".into(), MAIN_IMAGE.into()),
            ("PREBUILT_IMAGE_NAME".into(), MAIN_IMAGE.into()),
            ("CPUS".into(), spec.container.cpus.unwrap_or(1.0).to_string()),
            ("MEMORY".into(), format!("{}M", spec.limits.memory_mb.unwrap_or(2048))),
        ]);
        for (name, path) in LOG_FOLDERS {
            provided.extend(["HOST", "ENV"].map(|side| (format!("{side}_{name}"), path.to_owned())));
        }
        let file = folder.join(".env");
        ensure!(
            !file.is_symlink(),
            "the .env beside it is a link, which could lead to this machine's files; make it a plain file"
        );
        let text = if file.is_file() { disk::read_text(&file)? } else { String::new() };
        let mut variables = Self { permissions, provided, defaults: Variables::new(), expanded_bytes: Cell::new(0) };
        for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.starts_with('#')) {
            let Some((name, value)) = line.trim_start_matches("export ").split_once('=') else { continue };
            let value = variables.dotenv_value(value.trim()).with_context(|| format!("line {number} of its .env"))?;
            variables.defaults.insert(name.trim().to_owned(), value);
        }
        Ok(variables)
    }

    /// As in Compose, single quotes keep a value as it is, and only double quotes take escapes.
    fn dotenv_value(&self, written: &str) -> Result<String> {
        const UNCLOSED: &str = "its quote is not closed on that line; close it, and write `\\n` for a new line";
        if let Some(rest) = written.strip_prefix('\'') {
            return Ok(rest.split_once('\'').context(UNCLOSED)?.0.to_owned());
        }
        let Some(mut rest) = written.strip_prefix('"').map(str::chars) else {
            return self.expand_text(written.split(" #").next().unwrap_or(written).trim_end(), 0);
        };
        let mut value = String::new();
        loop {
            match rest.next().context(UNCLOSED)? {
                '"' => return self.expand_text(&value, 0),
                '\\' => match rest.next().context(UNCLOSED)? {
                    'n' => value.push('\n'),
                    'r' => value.push('\r'),
                    't' => value.push('\t'),
                    '$' => value.push_str("$$"),
                    escaped @ ('"' | '\\') => value.push(escaped),
                    other => value.extend(['\\', other]),
                },
                other => value.push(other),
            }
        }
    }

    pub fn lookup(&self, name: &str) -> Option<String> {
        let allowed = || std::env::var(name).ok().filter(|_| self.permissions.allow_env.contains(name));
        self.provided.get(name).cloned().or_else(allowed).or_else(|| self.defaults.get(name).cloned())
    }

    /// Expands every string in the value. As in Compose, keys are left alone.
    pub fn expand(&self, value: Value) -> Result<Value> {
        Ok(match value {
            Value::String(text) => self.expand_text(&text, 0)?.into(),
            Value::Array(items) => items.into_iter().map(|item| self.expand(item)).collect::<Result<_>>()?,
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| Ok((key, self.expand(value)?))).collect::<Result<_>>()?
            }
            other => other,
        })
    }

    fn expand_text(&self, mut text: &str, depth: usize) -> Result<String> {
        ensure!(depth <= MAX_NESTING, "its variables are nested more than {MAX_NESTING} deep");
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded += before;
            let (value, rest) = match (after.strip_prefix('{'), split_name(after)) {
                (Some(braced), _) => {
                    let end = closing_brace(braced).context("a `${` is not closed; write `$$` for a dollar sign")?;
                    (self.expand_reference(&braced[..end], depth)?, &braced[end + 1..])
                }
                (None, ("", _)) => ("$".to_owned(), after.strip_prefix('$').unwrap_or(after)),
                (None, (name, rest)) => (self.required(name)?, rest),
            };
            self.expanded_bytes.update(|bytes| bytes + value.len());
            let is_within_limit = self.expanded_bytes.get() <= MAX_EXPANDED_BYTES;
            ensure!(is_within_limit, "its variables expand to over {} MiB; shorten them", MAX_EXPANDED_BYTES >> 20);
            expanded += &value;
            text = rest;
        }
        Ok(expanded + text)
    }

    /// `reference` is what stands between `${` and `}`.
    fn expand_reference(&self, reference: &str, depth: usize) -> Result<String> {
        let (name, rest) = split_name(reference);
        let value = self.lookup(name).filter(|value| !(rest.starts_with(':') && value.is_empty()));
        match (rest.strip_prefix(':').unwrap_or(rest).split_at_checked(1), value) {
            _ if !name.is_empty() && rest.is_empty() => self.required(name),
            (Some(("-" | "?", _)), Some(value)) => Ok(value),
            (Some(("-", word)), None) | (Some(("+", word)), Some(_)) => self.expand_text(word, depth + 1),
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", _)), None) => Err(self.missing(name)),
            _ => bail!("`${{{reference}}}` is not a variable; write `$$` for a dollar sign"),
        }
    }

    fn required(&self, name: &str) -> Result<String> {
        self.lookup(name).ok_or_else(|| self.missing(name))
    }

    fn missing(&self, name: &str) -> anyhow::Error {
        match self.permissions.allow_env.contains(name) {
            true => anyhow::anyhow!("it needs the variable {name}, which is not set; set it"),
            false => anyhow::anyhow!(
                "it reads this machine's variable {name}; allow that with `--allow-env {name}`, or write `$$` for a \
                 variable of the container"
            ),
        }
    }
}

/// The variable's name with which the text begins, which may be empty, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    match text.starts_with(|c: char| c.is_ascii_digit()) {
        true => ("", text),
        false => text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())),
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dotenv_is_read_as_compose_reads_it() {
        let permissions = Permissions::default();
        let read = |text: &str| {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join(".env"), text).unwrap();
            Interpolation::new(folder.path(), &Spec::default(), &permissions).map(|it| it.lookup("B").unwrap())
        };
        for (written, value) in
            [("${A}/y # why", "x/y"), ("'${A}\\n'", "${A}\\n"), (r#""$A\n\"\$A\d" # why"#, "x\n\"$A\\d")]
        {
            assert_eq!(read(&format!("# C=$PATH\nA=x\nB={written}\n")).unwrap(), value);
        }
        for (written, cause) in [("$PATH", "--allow-env PATH"), ("\"open", "not closed")] {
            let error = format!("{:#}", read(&format!("A=x\nB={written}\n")).unwrap_err());
            assert!(error.contains("line 2 of its .env") && error.contains(cause), "{error}");
        }
        let doubling = format!("B=x\n{}", "B=$B$B\n".repeat(40));
        assert!(format!("{:#}", read(&doubling).unwrap_err()).contains("over 16 MiB"));
    }

    #[test]
    fn every_form_of_reference_is_expanded_and_only_allowed_variables_are_read() {
        let permissions = Permissions { allow_env: ["CARGO_MANIFEST_DIR".into()].into(), ..<_>::default() };
        let defaults = Variables::from([("A".into(), "a$A".into()), ("EMPTY".into(), String::new())]);
        let variables = Interpolation {
            permissions: &permissions,
            provided: Variables::new(),
            defaults,
            expanded_bytes: Cell::new(0),
        };
        for (text, expected) in [
            ("$A/${A}x", "a$A/a$Ax"),
            ("$$A $$$A $ $1 é$", "$A $a$A $ $1 é$"),
            ("${EMPTY:-d}|${EMPTY-d}|${B-d}|${B:-${C:-{é}}}", "d||d|{é}"),
            ("${A:+p}|${EMPTY:+p}|${EMPTY+p}|${B+p}|${A:?why}", "p||p||a$A"),
            ("${PATH:-unread}", "unread"),
            ("$CARGO_MANIFEST_DIR", &std::env::var("CARGO_MANIFEST_DIR").unwrap()),
        ] {
            assert_eq!(variables.expand_text(text, 0).unwrap(), expected, "{text}");
        }
        let deep = "${B:-".repeat(100) + &"}".repeat(100);
        for (text, cause) in [
            ("$PATH", "--allow-env PATH"),
            ("${B:-${PATH}}", "--allow-env PATH"),
            ("${PATH:?why}", "--allow-env PATH"),
            ("${A", "not closed"),
            ("${}", "not a variable"),
            ("${Aé}", "not a variable"),
            (&deep, "nested"),
        ] {
            assert!(variables.expand_text(text, 0).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
