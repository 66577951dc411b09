//! Reads `.env`. Variables in it are not expanded, and a line that cannot be read affects no other line.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use reqwest::Url;

use super::trust::{Approval, Provenance};
use crate::util::disk;
use crate::util::url::{parse, shown};

pub const FILE: &str = ".env";

/// The process's variables, with those of `.env` as a fallback. The file's never enter the process's environment, so no
/// child process inherits them.
pub struct UserVariables(Vec<Entry>);

struct Entry {
    name: String,
    line: usize,
    /// The error says how to fix the line. It never quotes the line, which may hold a key.
    value: Result<String, &'static str>,
}

pub struct Variable {
    pub value: String,
    /// The line of `.env`, if the value is from there.
    pub line: Option<usize>,
}

impl UserVariables {
    pub fn load() -> Result<Self> {
        Self::read(Path::new(FILE))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = if path.is_file() { disk::read_bytes(path, disk::MAX_TEXT_BYTES)? } else { Vec::new() };
        ensure!(!bytes.contains(&0), "cannot read {}: it is not UTF-8 text; save it as UTF-8", path.display());
        Ok(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    fn parse(text: &str) -> Self {
        let text = disk::normalise(text).replace('\r', "\n");
        let mut entries = Vec::new();
        let mut rest = text.as_str();
        let mut lines_in_quote = 0;
        for (line, content) in (1..).zip(text.split_inclusive('\n')) {
            let (head, tail) = content.split_once('=').unwrap_or((content, ""));
            let words: Vec<_> = head.split_whitespace().collect();
            match words.as_slice() {
                _ if lines_in_quote > 0 => lines_in_quote -= 1,
                [first, ..] if first.starts_with('#') => {}
                ["export", ..] if head.len() == content.len() => {}
                [name] | ["export", name] if !tail.is_empty() && name.chars().all(is_in_name) => {
                    let value = value(&rest[head.len() + 1..]);
                    lines_in_quote = value.as_ref().map_or(0, |value| value.matches('\n').count());
                    entries.push(Entry { name: (*name).to_owned(), line, value: value.map(|it| it.trim().to_owned()) });
                }
                _ if tail.is_empty() && head.len() < content.len() => {}
                // Another program's syntax, such as `NAME: value` or `set NAME=value`.
                _ => {
                    let names = head.split(|c| !is_in_name(c)).filter(|name| !name.is_empty()).take(2);
                    let value = Err("expected NAME=value");
                    entries.extend(names.map(|name| Entry { name: name.to_owned(), line, value: value.clone() }));
                }
            }
            rest = &rest[content.len()..];
        }
        Self(entries)
    }

    /// Looks a variable up. A blank value counts as unset, and an unreadable line of `.env` is an error.
    pub fn find(&self, name: &str) -> Result<Option<Variable>> {
        let own = std::env::var(name).unwrap_or_default();
        if own.trim().is_empty() {
            return self.in_file(name);
        }
        Ok(Some(Variable { value: own.trim().to_owned(), line: None }))
    }

    pub fn get(&self, name: &str) -> Option<String> {
        Some(self.find(name).ok()??.value)
    }

    fn in_file(&self, name: &str) -> Result<Option<Variable>> {
        let alike = self.0.iter().filter(|entry| entry.name.eq_ignore_ascii_case(name));
        let set = alike.filter(|entry| entry.value.as_deref() != Ok(""));
        let Some(Entry { line, value, .. }) = set.max_by_key(|entry| entry.name == name) else { return Ok(None) };
        let value = value.clone().map_err(|remedy| anyhow!("{FILE}, line {line}, {name}: {remedy}"))?;
        Ok(Some(Variable { value, line: Some(*line) }))
    }

    /// Refuses to send the variable `key` from the environment to the `address` on a `line` of a `.env` that may be
    /// someone else's. Such a file can only redirect keys that it holds itself.
    pub(super) fn ensure_may_send(&self, key: &str, address: &Url, line: usize) -> Result<()> {
        let in_file = self.in_file(key).ok().flatten().map(|found| found.value);
        ensure!(
            self.get(key) == in_file || self.provenance() == Provenance::Own,
            "{FILE} may have come from someone else, and could send a key of yours elsewhere: its line {line} would \
             send {key} from your environment to {}. If you want that, run `looparena trust {FILE}`, or set the \
             address in your environment",
            shown(address)
        );
        Ok(())
    }

    /// The same check for the variables of an agent, which could send any of them to any address among them.
    pub fn ensure_may_go_together(&self, names: &BTreeSet<String>) -> Result<()> {
        for name in names {
            if let Some(Variable { value, line: Some(line) }) = self.find(name)?
                && let Some(address) = parse(&value)
            {
                names.iter().try_for_each(|key| self.ensure_may_send(key, &address, line))?;
            }
        }
        Ok(())
    }

    /// Each variable of the file that could name a server.
    pub fn addresses(&self) -> Vec<(&str, Url)> {
        let address = |entry: &Entry| parse(entry.value.as_ref().ok()?);
        self.0.iter().filter_map(|entry| Some((entry.name.as_str(), address(entry)?))).collect()
    }

    /// What `looparena trust` confirms for this file, which is at `path`: its addresses.
    pub fn approval(&self, path: &Path) -> Approval {
        let addresses = self.addresses().into_iter().map(|(name, url)| format!("{name}={}", shown(&url)));
        Approval::of_file(path, addresses)
    }

    /// Where `.env` comes from. A file that the user has confirmed counts as their own.
    pub fn provenance(&self) -> Provenance {
        let path = Path::new(FILE);
        if self.approval(path).is_given() { Provenance::Own } else { Provenance::of(path) }
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Reads one value. `rest` is all of the file after the `=`, since a quoted value may span several lines.
fn value(rest: &str) -> Result<&str, &'static str> {
    let start = rest.trim_start_matches([' ', '\t']);
    let quote = start.chars().next().filter(|first| ['"', '\''].contains(first));
    let (value, after) = match quote {
        Some(quote) => start[1..].split_once(quote).ok_or("its quote is not closed")?,
        None if start.starts_with('#') && start.len() < rest.len() => ("", ""),
        None => start.split_at(start.find(char::is_whitespace).unwrap_or(start.len())),
    };
    let after = after.lines().next().unwrap_or_default().trim();
    let has_more = !after.is_empty() && !after.starts_with('#');
    match quote {
        Some(_) if has_more => Err("there is more after its closing quote"),
        None if has_more => Err("the value has a space; remove what is no part of it, or put it in quotes"),
        None | Some('"') if value.starts_with('$') || value.contains("${") => {
            Err("variables are not expanded; write the value itself, in single quotes if it really has that `$`")
        }
        _ if value.contains(char::REPLACEMENT_CHARACTER) => Err("the value is not UTF-8 text"),
        _ => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_taken_as_written_or_its_line_is_named() {
        let read = |text: &str| match UserVariables::parse(text).in_file("K") {
            Ok(found) => found.map_or("none".into(), |found| found.value),
            Err(error) => error.to_string().split(", ").nth(1).unwrap().to_owned(),
        };
        for (text, expected) in [
            ("K=sk-ab$cd", "sk-ab$cd"),
            ("K=\"sk-ab$cd\\n\" # note", "sk-ab$cd\\n"),
            ("export K = a\\b#c  # note", "a\\b#c"),
            ("K='${A} b'", "${A} b"),
            ("A=it's\nK=v\nB=it's", "v"),
            ("A=\"open\nK=\"v\"\n", "v"),
            ("\u{feff}A=1\rk=v\r", "v"),
            ("K=old\nk=other\nK=new\nK=\n", "new"),
            ("K=\"one\r\ntwo\"\r\n", "one\ntwo"),
            ("K=v\nNOTE=\"set\nK=yours\nhere\"\n", "v"),
            ("K=v\nexport K\n", "v"),
            ("# K=v\nK= # unset\nAK=v\nK=", "none"),
            ("\nK=Bearer sk", "line 2"),
            ("K=${OTHER}", "line 1"),
            ("K='open", "line 1"),
            ("K=\"a\"b", "line 1"),
            ("K: v", "line 1"),
            ("set K=v", "line 1"),
            ("K=caf\u{fffd}", "line 1"),
        ] {
            assert_eq!(read(text), expected, "{text:?}");
        }
    }
}
