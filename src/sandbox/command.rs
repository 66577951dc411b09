//! A shell command for a sandbox.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Variables;

/// Keeps editors, pagers and prompts from waiting for a person who is not there.
pub(super) const UNATTENDED: [(&str, &str); 9] = [
    ("CI", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("EDITOR", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PAGER", "cat"),
    ("TERM", "dumb"),
    ("VISUAL", "true"),
];

/// Takes the script from standard input, up to a NUL. There it has no size limit, and
/// `pkill -f` cannot match it. The umask is set so that the user's own changes no score.
pub(super) const READ_AND_RUN: &str = r#"umask 022; IFS= read -r -d '' __script; eval "$__script""#;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// For bash. It holds no NUL.
    pub script: String,
    pub timeout: Duration,
    /// Added to the sandbox's own variables.
    pub env: Variables,
    /// Leave running what the script started, unless it times out. What earlier commands left lives on either way.
    pub keeps_leftovers: bool,
    pub max_output_bytes: usize,
    /// In place of the sandbox's own. Only Docker has more than one.
    pub user: Option<String>,
}

impl Command {
    pub fn new(script: impl Into<String>, timeout: Duration) -> Self {
        let env = Variables::new();
        Self { script: script.into(), timeout, env, keeps_leftovers: false, max_output_bytes: 32_768, user: None }
    }

    pub fn with_env(self, env: Variables) -> Self {
        Self { env, ..self }
    }

    /// One word of a shell command, whatever the text holds.
    pub fn quote(text: impl AsRef<std::ffi::OsStr>) -> String {
        format!("'{}'", text.as_ref().to_string_lossy().replace('\'', r"'\''"))
    }
}
