//! Which values are secret, and how they are masked in text.

use std::borrow::Cow;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use parking_lot::RwLock;
use regex::Regex;
use reqwest::Url;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::text::{GAP_END, GAP_START};

const MASK: &str = "[redacted]";

/// A shorter value is a placeholder or a word, such as `test`, and masking it would mangle a model's work.
const REAL_KEY_BYTES: usize = 12;
/// The least length of a password that is masked, unless it is all letters or all digits.
const PASSWORD_BYTES: usize = 8;
/// The least length of a key that is masked in a server's error, which may echo even a short one.
const ECHOED_KEY_BYTES: usize = 4;
/// A part of an address or a line of a value that is this long may be a token by itself.
const TOKEN_BYTES: usize = 20;

const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"];
/// How the names of ordinary settings end.
const SETTING_WORDS: &str = "PATH DIR HOME FLAGS OPTS OPTIONS MODEL TZ LANG LC_ALL LOG TARGET TOOLCHAIN VERSION REGION NO_PROXY \
     MODULE NAME EMAIL HOST";

/// Each spelling of every secret that this process has met, the longest first.
static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// The tokens of Claude Code's and Codex's logins. A match also keeps a file off a drive's branch, so it must be no
/// other service's token: a JWT counts only if it names `api.openai.com`, at any of base64's three offsets.
#[expect(clippy::expect_used, reason = "the pattern is a constant, and a test uses it")]
static SUBSCRIPTION_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
        sk-ant-o[a-z]t\d+-[\w-]{40,}
        | eyJ[\w-]+\.eyJ[\w-]*(?:YXBpLm9wZW5haS5jb2|FwaS5vcGVuYWkuY29t|hcGkub3BlbmFpLmNvb)[\w-]*\.[\w-]+
        | rt_[\w-]{40,}\.[\w-]{40,}";
    Regex::new(pattern).expect("a valid pattern")
});

/// Masks every secret that any [`Secrets`] was given, for text that belongs to no one run, such as a log's.
pub fn redact_known(text: &str) -> Cow<'_, str> {
    replace(Cow::Borrowed(text), KNOWN.read().iter())
}

#[derive(Clone, Default)]
pub struct Secrets {
    /// The keys of models and agents, which no Worker's command may have.
    keys: Arc<Vec<String>>,
    /// Each way in which any secret may be written, the longest first.
    encodings: Arc<Vec<String>>,
    has_subscription_tokens: bool,
}

impl Secrets {
    pub fn add(&mut self, key: &str) {
        Arc::make_mut(&mut self.keys).push(key.to_owned());
        if key.len() >= REAL_KEY_BYTES {
            self.add_encodings(key);
        }
    }

    /// They are known by their form alone, since we never read a login. Any command in its sandbox can print one.
    pub fn add_subscription_tokens(&mut self) {
        self.has_subscription_tokens = true;
    }

    pub fn add_every_key(&mut self) {
        let keys = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().ends_with(b"_API_KEY"));
        let keys = keys.map(|(_, key)| key.to_string_lossy().trim().to_owned());
        keys.filter(|key| key.len() >= REAL_KEY_BYTES).for_each(|key| self.add(&key));
    }

    /// The password in an address, and the values of its query.
    pub fn add_login(&mut self, url: &Url) {
        let queried = url.query().into_iter().flat_map(|query| query.split('&'));
        let values = queried.filter_map(|pair| Some(pair.split_once('=')?.1));
        let tokens = values.chain([url.username()]).filter(|token| token.len() >= TOKEN_BYTES);
        tokens
            .chain(url.password().filter(|password| is_distinctive(password)))
            .for_each(|part| self.add_encodings(part));
    }

    /// A variable that the user hands to a sandbox. It is secret unless it is plainly harmless.
    pub fn add_handed_in(&mut self, name: &str, value: &str) {
        let name = name.to_uppercase();
        let value = value.trim();
        let url = Url::parse(value).ok().filter(Url::has_host);
        url.iter().for_each(|url| self.add_login(url));
        let is_path = value.split(':').any(|part| part.starts_with('/') && Path::new(part).exists()) && url.is_none();
        let is_secret = match &url {
            _ if is_path || Path::new(value).exists() => false,
            _ if SECRET_WORDS.iter().any(|word| name.replace("AUTHOR_", "").contains(word)) => is_distinctive(value),
            Some(url) => {
                let has_token = url.path().split('/').any(|part| part.len() >= TOKEN_BYTES);
                has_token || url.password().is_some() || url.query().is_some()
            }
            None => value.len() >= REAL_KEY_BYTES && !SETTING_WORDS.split(' ').any(|word| name.ends_with(word)),
        };
        if is_secret {
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= TOKEN_BYTES && !line.contains(' '));
            lines.chain([value]).for_each(|part| self.add_encodings(part));
        }
    }

    /// Adds the secret as it is, escaped for HTML, and escaped for JSON once and twice, as in a tool call's arguments.
    fn add_encodings(&mut self, secret: &str) {
        let escaped = |text: &str| {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let in_json = escaped(secret);
        let unit = |unit: u16| match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => char::from(byte).to_string(),
            None => format!("\\u{unit:04x}"),
        };
        let in_ascii = in_json.encode_utf16().map(unit).collect();
        let in_page = maud::html! { (secret) }.into_string();
        let new = [secret.to_owned(), escaped(&in_json), in_json.replace('/', "\\/"), in_json, in_ascii, in_page];
        for encodings in [Arc::make_mut(&mut self.encodings), &mut KNOWN.write()] {
            encodings.extend(new.clone());
            encodings.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
            encodings.dedup();
        }
    }

    /// The keys alone, without the variables that the user passed to a sandbox.
    pub fn keys_only(&self) -> Self {
        let mut secrets = Self::default();
        self.keys.iter().for_each(|key| secrets.add(key));
        secrets
    }

    pub fn holds_key(&self, text: &str) -> bool {
        self.keys.iter().any(|key| key.len() >= ECHOED_KEY_BYTES && text.contains(key))
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = if self.has_subscription_tokens { SUBSCRIPTION_TOKEN.replace_all(text, MASK) } else { text.into() };
        let text = replace(text, self.encodings.iter());
        match text.contains(GAP_END) {
            true => self.encodings.iter().fold(text, |text, secret| mask_beside_gaps(text, secret)),
            false => text,
        }
    }

    pub fn redact_error<'a>(&self, text: &'a str) -> Cow<'a, str> {
        replace(self.redact(text), self.keys.iter().filter(|key| key.len() >= ECHOED_KEY_BYTES))
    }

    /// The record with every string masked, except in its top-level fields that are named in `unmasked`.
    pub fn masked<'a, T>(&self, record: &'a T, unmasked: &[&str]) -> Result<Cow<'a, T>>
    where
        T: Clone + Serialize + DeserializeOwned,
    {
        if self.encodings.is_empty() && !self.has_subscription_tokens {
            return Ok(Cow::Borrowed(record));
        }
        let mut json = serde_json::to_value(record)?;
        let fields = json.as_object_mut().into_iter().flatten();
        let texts = fields.filter(|(name, _)| !unmasked.contains(&name.as_str())).map(|(_, value)| value);
        Ok(if self.mask_all(texts) { Cow::Owned(serde_json::from_value(json)?) } else { Cow::Borrowed(record) })
    }

    /// Whether anything changed.
    fn mask_all<'a>(&self, values: impl Iterator<Item = &'a mut Value>) -> bool {
        values.fold(false, |has_changed, value| self.mask(value) | has_changed)
    }

    fn mask(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => {
                let Cow::Owned(masked) = self.redact(text) else { return false };
                *text = masked;
                true
            }
            Value::Array(items) => self.mask_all(items.iter_mut()),
            Value::Object(fields) => {
                let is_in_a_name = fields.keys().any(|name| matches!(self.redact(name), Cow::Owned(_)));
                if is_in_a_name {
                    let renamed = |(name, value): (String, Value)| (self.redact(&name).into_owned(), value);
                    *fields = std::mem::take(fields).into_iter().map(renamed).collect();
                }
                self.mask_all(fields.values_mut()) | is_in_a_name
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }
}

fn is_distinctive(password: &str) -> bool {
    let is_mixed = !password.chars().all(char::is_alphabetic) && !password.chars().all(char::is_numeric);
    password.len() >= if is_mixed { PASSWORD_BYTES } else { REAL_KEY_BYTES }
}

fn replace<'a, 'b>(text: Cow<'a, str>, secrets: impl Iterator<Item = &'b String>) -> Cow<'a, str> {
    secrets.fold(text, |text, secret| if text.contains(secret) { Cow::Owned(text.replace(secret, MASK)) } else { text })
}

/// Masks what is left of a secret that was cut where a long output lost its middle.
fn mask_beside_gaps<'a>(mut text: Cow<'a, str>, secret: &str) -> Cow<'a, str> {
    let cuts = (1..secret.len()).filter_map(|place| secret.split_at_checked(place));
    let starts = cuts.clone().rev().map(|(start, _)| (start, "", GAP_START));
    for (part, before, after) in starts.chain(cuts.map(|(_, end)| (end, GAP_END, ""))) {
        let cut = format!("{before}{part}{after}");
        if part.len() >= PASSWORD_BYTES && text.contains(&cut) {
            text = text.replace(&cut, &format!("{before}{MASK}{after}")).into();
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_handed_in_is_masked_unless_it_is_plainly_harmless() {
        for (name, value, is_masked) in [
            ("GH_TOKEN", "ghp_16C7e42F292c6912", true),
            ("ANYTHING", "f292c6912e7710c8", true),
            ("DB_PASSWORD", "hunter2!", true),
            ("DATABASE_URL", "postgres://app:pw@db/app", true),
            ("HOOK", "https://chat.test/hooks/0123456789abcdefghijklmn", true),
            ("DB_PASSWORD", "postgres", false),
            ("AUTHORIZATION", "Bearer a1", true),
            ("GIT_AUTHOR_NAME", "Release Robot", false),
            ("DJANGO_SETTINGS_MODULE", "mysite.settings", false),
            ("MODE", "production", false),
            ("TOOLS", "/usr/bin:/opt/absent/bin", false),
            ("KEY_FOLDER", "/usr/bin/../bin", false),
            ("PIP_INDEX_URL", "https://mirror.test/simple/", false),
            ("RUSTFLAGS", "-C target-cpu=native", false),
        ] {
            let mut secrets = Secrets::default();
            secrets.add_handed_in(name, value);
            assert_eq!(secrets.redact(value), if is_masked { MASK } else { value }, "{name}");
        }
    }

    #[test]
    fn escaped_forms_are_masked() {
        let mut secrets = Secrets::default();
        secrets.add_handed_in("TOKEN", "a\"b\\c/é<0123");
        for form in [r#"a\"b\\c/é<0123"#, r#"a\"b\\c\/é<0123"#, r#"a\"b\\c/\u00e9<0123"#, "a&quot;b\\c/é&lt;0123"] {
            assert_eq!(secrets.redact(form), MASK);
        }
    }

    #[test]
    fn both_ends_of_a_secret_that_a_gap_cuts_are_masked() {
        let mut secrets = Secrets::default();
        secrets.add("sk-cut-0123456789-abcdefghij");
        let cut = |start, end| crate::util::text::with_gap(start, 5, end);
        assert_eq!(secrets.redact(&cut("a sk-cut-01234", "9-abcdefghij z")), cut("a [redacted]", "[redacted] z"));
        assert!(matches!(secrets.redact(&cut("task-", "j")), Cow::Borrowed(_)));
    }
}
