//! Where keys come from, and how they are kept out of everything that is stored.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::workspace::disk;

const MASK: &str = "[redacted]";

/// A shorter key is a placeholder, such as `test`, and masking it would mangle a model's work.
const REAL_KEY_BYTES: usize = 12;

/// The process's variables, over those of `.env`. The file's never enter the process, so no child inherits them.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn load() -> Result<Self> {
        let path = Path::new(".env");
        let text = if path.is_file() { disk::read_text(path)? } else { String::new() };
        ensure!(!text.trim_end().contains('\r'), ".env ends its lines with CR alone; save it with LF or CRLF");
        let mut pairs = BTreeMap::new();
        for pair in dotenvy::from_read_iter(text.as_bytes()) {
            match pair {
                Ok((name, value)) => drop(pairs.insert(name, value)),
                // The file may be a project's own, in another dialect. The parser's message would quote the line.
                Err(dotenvy::Error::LineParse(line, _))
                    if ["KEY", "URL"].iter().any(|word| line.to_uppercase().contains(word)) =>
                {
                    let number = text[..text.find(line.trim_end()).unwrap_or(0)].matches('\n').count() + 1;
                    bail!(".env, line {number}: expected NAME=value, with quotes around a value that has spaces");
                }
                Err(_) => {}
            }
        }
        Ok(Self(pairs))
    }

    /// A blank value is as good as none.
    pub fn get(&self, name: &str) -> Option<String> {
        let in_file = || self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.clone());
        let values = [std::env::var(name).ok(), self.0.get(name).cloned(), in_file()];
        values.into_iter().flatten().map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
    }
}

/// The keys in use.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, key: &str) {
        self.0.push(key.to_owned());
        self.0.sort_by_key(|key| std::cmp::Reverse(key.len()));
    }

    pub fn add_every_key(&mut self) {
        let keys = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().ends_with(b"_API_KEY"));
        let keys = keys.map(|(_, key)| key.to_string_lossy().trim().to_owned());
        keys.filter(|key| key.len() >= REAL_KEY_BYTES).for_each(|key| self.add(&key));
    }

    /// For what a model or a tool wrote.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask(text, REAL_KEY_BYTES)
    }

    /// For a server's error, which may echo a key of any length.
    pub fn redact_error<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask(text, 4)
    }

    fn mask<'a>(&self, text: &'a str, min_bytes: usize) -> Cow<'a, str> {
        let found = self.0.iter().filter(|key| key.len() >= min_bytes && text.contains(key.as_str()));
        found.fold(Cow::Borrowed(text), |text, key| Cow::Owned(text.replace(key.as_str(), MASK)))
    }
}
