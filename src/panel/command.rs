//! Records the command that made a panel, so that a report can say how to repeat it.

use std::sync::LazyLock;

use regex::Regex;

use crate::plan::Plan;
use crate::runner;
use crate::util::text::shell_word;

/// An address's login, and the value of a header. A report is published, so even short ones are masked.
#[expect(clippy::expect_used, reason = "the pattern is a constant, and a test uses it")]
static PRIVATE_PARTS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(://)[^/\s]*(@)|(\bheader\.[^=\s]+=).*").expect("the pattern is valid"));

/// Adds this process's command, unless it repeats the last. An earlier one may undo what came after it.
pub fn record_command(plan: &mut Plan) {
    let secrets = runner::secrets(plan);
    let arguments = std::env::args_os().skip(1);
    let words = arguments.map(|word| shell_word(without_private_parts(&secrets.redact(&word.to_string_lossy()))));
    let command = format!("looparena {}", words.collect::<Vec<_>>().join(" "));
    if plan.commands.last() != Some(&command) {
        plan.commands.push(command);
    }
}

fn without_private_parts(word: &str) -> String {
    let (address, query) = word.split_once('?').filter(|(address, _)| address.contains("://")).unzip();
    let masked = PRIVATE_PARTS.replace_all(address.unwrap_or(word), "${1}${3}[redacted]${2}");
    format!("{masked}{}", query.map_or("", |_| "?[redacted]"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn logins_queries_and_headers_are_masked() {
        for (word, shown) in [
            ("--base-url=https://me:pw@a.test/v1?key=k", "--base-url=https://[redacted]@a.test/v1?[redacted]"),
            ("worker.header.X-Team=a b", "worker.header.X-Team=[redacted]"),
            ("https://a.test/v1", "https://a.test/v1"),
            ("task-?@2", "task-?@2"),
        ] {
            assert_eq!(super::without_private_parts(word), shown);
        }
    }
}
