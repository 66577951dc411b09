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

/// Shell text that reads a script from standard input, up to a NUL, and runs it. Unlike an argument, such a script has
/// no size limit and `pkill -f` cannot match it. The umask is fixed so that the user's own cannot change a score.
pub(super) const READ_AND_RUN: &str = r#"umask 022; IFS= read -r -d '' __script; eval "$__script""#;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// A bash script, which must not contain a NUL.
    pub script: String,
    pub timeout: Duration,
    /// Added to the sandbox's own variables.
    pub env: Variables,
    /// Whether the processes that the script starts may outlive it. A timeout still ends them. Those of earlier
    /// commands are never affected.
    pub keeps_leftovers: bool,
    pub max_output_bytes: usize,
    /// The user to run as, in place of the sandbox's default. Only Docker has more than one.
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

    /// Quotes any text as one word of a shell command.
    pub fn quote(text: impl AsRef<std::ffi::OsStr>) -> String {
        format!("'{}'", text.as_ref().to_string_lossy().replace('\'', r"'\''"))
    }
}
