//! Compares requests with the files in `tests/golden`, or rewrites those when `LOOPARENA_REWRITE_GOLDEN` is set.
//!
//! A long text is kept once, in `texts/HASH.txt`, and stands in a request as `@HASH`. Messages that repeat those of an
//! earlier request are replaced by a line that says so. Nothing else is left out, and keys keep their order.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Lab, Request, Value};

const LONG_TEXT_BYTES: usize = 160;
pub static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new("\"@([0-9a-f]{10})\"").unwrap());

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden")
}

pub fn is_rewriting() -> bool {
    std::env::var_os("LOOPARENA_REWRITE_GOLDEN").is_some()
}

/// What one golden file should hold.
pub struct Golden {
    lab_path: String,
    content: String,
    texts: BTreeMap<String, String>,
    /// The messages of each request so far.
    conversations: Vec<Vec<Value>>,
}

impl Golden {
    pub fn new(lab: &Lab) -> Self {
        Self {
            lab_path: lab.dir.path().display().to_string(),
            content: String::new(),
            texts: BTreeMap::new(),
            conversations: Vec::new(),
        }
    }

    pub fn requests(mut self, requests: &[Request]) -> Self {
        assert!(!requests.is_empty());
        for request in requests {
            assert_eq!(request.body.to_string().len(), request.bytes, "the body is compact JSON");
            writeln!(self.content, "## {}: POST {}", self.conversations.len() + 1, request.path).unwrap();
            let headers =
                request.headers.iter().filter(|(name, _)| !["host", "content-length"].contains(&name.as_str()));
            let headers: Vec<_> = headers.map(|(name, value)| format!("{name}: {value}")).collect();
            let headers = headers.join("; ").replace(env!("CARGO_PKG_VERSION"), "VERSION");
            writeln!(self.content, "{headers}").unwrap();
            self.add_body(&request.body);
        }
        self
    }

    /// The lines that a `cmd:` Controller read.
    pub fn inputs(mut self, inputs: &[Value]) -> Self {
        assert!(!inputs.is_empty());
        for input in inputs {
            writeln!(self.content, "## {}: standard input", self.conversations.len() + 1).unwrap();
            self.add_body(input);
        }
        self
    }

    fn add_body(&mut self, body: &Value) {
        let mut conversation = Vec::new();
        for (name, value) in body.as_object().unwrap() {
            match (name.as_str(), value) {
                ("tools", _) => {
                    let reference = self.keep(format!("{value:#}\n"));
                    writeln!(self.content, "tools = {reference}").unwrap();
                }
                ("messages" | "input" | "history", Value::Array(messages)) => {
                    writeln!(self.content, "{name} =").unwrap();
                    conversation = messages.iter().map(|message| self.shorten(message)).collect();
                    self.add_messages(&conversation);
                }
                _ => {
                    let value = self.shorten(value);
                    writeln!(self.content, "{name} = {value}").unwrap();
                }
            }
        }
        self.conversations.push(conversation);
        self.content.push('\n');
    }

    fn add_messages(&mut self, messages: &[Value]) {
        // As text, since two objects are equal in any order of their keys.
        let is_same = |(old, new): &(&Value, &Value)| format!("{old}") == format!("{new}");
        let shared = self.conversations.iter().map(|earlier| earlier.iter().zip(messages).take_while(is_same).count());
        let (count, number) = shared.zip(1..).max().filter(|(count, _)| *count > 1).unwrap_or((0, 0));
        if count > 0 {
            writeln!(self.content, "  the first {count} of request {number}").unwrap();
        }
        messages[count..].iter().for_each(|message| writeln!(self.content, "  {message}").unwrap());
    }

    fn shorten(&mut self, value: &Value) -> Value {
        match value {
            Value::String(text) => match text.replace(&self.lab_path, "/LAB") {
                text if text.len() > LONG_TEXT_BYTES => self.keep(text),
                text => text.into(),
            },
            Value::Array(items) => items.iter().map(|item| self.shorten(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), self.shorten(field))).collect(),
            other => other.clone(),
        }
    }

    fn keep(&mut self, text: String) -> Value {
        let hash = blake3::hash(text.as_bytes()).to_hex()[..10].to_owned();
        self.texts.insert(hash.clone(), text);
        format!("@{hash}").into()
    }

    #[track_caller]
    pub fn assert_matches(self, name: &str) {
        let file = folder().join(format!("{name}.txt"));
        let text_file = |hash: &str| folder().join(format!("texts/{hash}.txt"));
        if is_rewriting() {
            fs::create_dir_all(folder().join("texts")).unwrap();
            self.texts.iter().for_each(|(hash, text)| fs::write(text_file(hash), text).unwrap());
            return fs::write(file, &self.content).unwrap();
        }
        let stored = fs::read_to_string(&file).unwrap_or_default();
        let expected = expand(&stored, |hash| fs::read_to_string(text_file(hash)).unwrap_or_default());
        let sent = expand(&self.content, |hash| self.texts[hash].clone());
        if sent != expected {
            let diff = similar::TextDiff::from_lines(&expected, &sent).unified_diff().to_string();
            let start: Vec<_> = diff.lines().take(80).collect();
            panic!("the requests differ from tests/golden/{name}.txt (see CONTRIBUTING.md):\n{}", start.join("\n"));
        }
    }
}

fn expand(content: &str, text: impl Fn(&str) -> String) -> String {
    REFERENCE.replace_all(content, |found: &Captures| format!("<<<\n{}\n>>>", text(&found[1]))).into_owned()
}
