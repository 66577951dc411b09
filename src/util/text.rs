//! Cutting text on character boundaries, and other small rules about text.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::sync::Arc;

/// Text that conversations, Packets and requests share without copying.
pub type Text = Arc<str>;

pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// The longest start of `text` within `max_bytes`.
pub fn head(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// The longest end of `text` within `max_bytes`.
pub fn tail(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Keeps about `max_bytes` from the two ends, and says how much went from between them.
pub fn clip(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return Cow::Borrowed(text);
    }
    let start = head(text, max_bytes / 2);
    let end = tail(text, max_bytes / 2);
    let omitted = text.len() - start.len() - end.len();
    Cow::Owned(with_gap(start, omitted as u64, end))
}

pub const GAP_START: &str = "\n[... ";
pub const GAP_END: &str = " bytes left out ...]\n";

pub fn with_gap(start: &str, omitted_bytes: u64, end: &str) -> String {
    format!("{start}{GAP_START}{omitted_bytes}{GAP_END}{end}")
}

/// One line with no control characters, safe to print on a terminal.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    let line = with_directions_escaped(line);
    if line.len() > max_bytes { format!("{}...", head(&line, max_bytes)) } else { line }
}

/// The same lines, with no control character that a terminal would obey.
pub fn printable(text: &str) -> String {
    with_directions_escaped(text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " "))
}

/// Writes each invisible character that changes the order in which text is shown as an escape, such as `\u202e`. JSON
/// keeps its meaning.
pub fn with_directions_escaped(text: String) -> String {
    let changes_direction =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.is_ascii() || !text.contains(changes_direction) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if changes_direction(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped
}

/// A parser's message on one short line. It may quote a value of any length, and says at its end what it expected.
pub fn short_cause(message: &str) -> String {
    const END_BYTES: usize = 300;
    match one_line(message, usize::MAX) {
        line if line.len() <= 2 * END_BYTES => line,
        line => format!("{} ... {}", head(&line, END_BYTES / 3), tail(&line, END_BYTES)),
    }
}

/// The end of what a program printed, on one line.
pub fn tail_line(text: &str, max_bytes: usize) -> String {
    one_line(tail(text, max_bytes), max_bytes)
}

/// The patterns of `--include` or `--exclude`.
pub fn glob_set(patterns: &[String]) -> Result<globset::GlobSet, globset::Error> {
    globset::GlobSet::new(patterns.iter().map(|pattern| globset::Glob::new(pattern)).collect::<Result<Vec<_>, _>>()?)
}

/// A word of a command that the user may copy: quoted only where it must be.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let text = word.as_ref().to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

/// A bar of `width` characters, of which this share is filled. It is full only at 1.
pub fn gauge(share: f64, width: usize) -> String {
    let filled = ((share * width as f64) as usize).min(width);
    "█".repeat(filled) + &"░".repeat(width - filled)
}

/// `1 run`, `2 runs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_never_split_a_character() {
        let text = "aé日🦀".repeat(5);
        for max in 0..text.len() {
            assert!(text.starts_with(head(&text, max)) && head(&text, max).len() + 4 > max);
            assert!(text.ends_with(tail(&text, max)) && tail(&text, max).len() <= max);
            assert!(clip(&text, max).contains("bytes left out"));
        }
    }

    #[test]
    fn one_line_drops_terminal_escapes() {
        assert_eq!(one_line("a\n\u{1b}[31m b", 80), "a [31m b");
    }
}
