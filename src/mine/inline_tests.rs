//! Takes a Rust file's tests apart from its code.

use std::sync::LazyLock;

use regex::Regex;

use super::paths::pattern;

/// Only items that are not indented count, since the grader can append only those to the Worker's file.
static TEST_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^#\[(cfg\((all\()?test\b|(\w+::)*test\b)"));

/// The code, and the tests.
pub fn split(text: &str) -> (String, String) {
    let mut code = String::new();
    let mut tests = String::new();
    if !text.contains("test") {
        return (text.to_owned(), tests);
    }
    for item in items(text) {
        let mut head = item.lines().take_while(|line| line.trim().is_empty() || line.starts_with(['#', '/', ' ', ')']));
        let is_test = head.any(|line| line.starts_with("#[") && TEST_ATTRIBUTE.is_match(line));
        if is_test { &mut tests } else { &mut code }.push_str(item);
    }
    (code, tests)
}

/// Whether code that is without its tests still has items that depend on `cfg(test)`, as inside a module or an `impl`.
pub fn has_nested_items(code: &str) -> bool {
    code.contains("#[cfg(not(test") || code.lines().any(|line| TEST_ATTRIBUTE.is_match(line.trim_start()))
}

/// Pieces that together are the text. Each ends with an item, or with an attribute or a comment of the whole file.
fn items(text: &str) -> Vec<&str> {
    let bytes = text.as_bytes();
    let mut items = Vec::new();
    let mut start = 0;
    let mut position = 0;
    let mut depth = 0_usize;
    let mut is_inner = false;
    let mut has_ended = false;
    while let Some(&byte) = bytes.get(position) {
        let rest = &bytes[position..];
        is_inner |= depth == 0 && (rest.starts_with(b"#![") || rest.starts_with(b"//!") || rest.starts_with(b"/*!"));
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if byte == b'\n' && depth == 0 && (has_ended || is_inner) {
            items.push(&text[start..=position]);
            start = position + 1;
            is_inner = false;
            has_ended = false;
        } else if !byte.is_ascii_whitespace() && !rest.starts_with(b"//") {
            has_ended = matches!(byte, b';' | b'}');
        }
        position += token_length(rest);
    }
    items.push(&text[start..]);
    items
}

/// Of a comment, a string or a character, in which brackets do not count. Else 1.
fn token_length(rest: &[u8]) -> usize {
    let until = |from: usize, end: &[u8]| {
        let found = rest.get(from..).and_then(|after| after.windows(end.len()).position(|window| window == end));
        found.map_or(rest.len(), |found| from + found + end.len())
    };
    match rest {
        [b'/', b'/', ..] => rest.iter().position(|byte| *byte == b'\n').unwrap_or(rest.len()),
        [b'/', b'*', ..] => until(2, b"*/"),
        [b'r', after @ ..] => match after.iter().take_while(|byte| **byte == b'#').count() {
            hashes if after.get(hashes) == Some(&b'"') => until(hashes + 2, &[b"\"", &after[..hashes]].concat()),
            _ => 1,
        },
        [b'"', ..] => {
            let mut length = 1;
            while let Some(byte) = rest.get(length).filter(|byte| **byte != b'"') {
                length += if *byte == b'\\' { 2 } else { 1 };
            }
            length + 1
        }
        [b'\'', b'\\', ..] => until(3, b"'"),
        [b'\'', _, b'\'', ..] => 3,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_and_comments_end_no_item() {
        let code = "//! A crate.\n#![no_std]\nfn a<'x>(s: &'x str) -> char { /* } */ '}' }\n";
        let tests = "\n/// Why.\n#[cfg(test)]\nmod tests {\n    const A: &str = r#\"\n}\n\"#; // }\n    \
                     const B: (&str, char) = (\"\\\"}\", '\\'');\n}\n#[cfg(all(test, unix))]\nuse a::{b, c};\n";
        let more = "\nimpl A {\n    #[cfg(test)]\n    fn é() {}\n}\n#[cfg(not(test))]\nfn last() {}";
        assert_eq!(split(&[code, tests, more].concat()), ([code, more].concat(), tests.to_owned()));
        assert_eq!(split("#![no_std]\n#[test]\nfn t() {}"), ("#![no_std]\n".into(), "#[test]\nfn t() {}".into()));
    }

    #[test]
    fn a_file_that_is_cut_off_anywhere_loses_nothing() {
        let text = "#[test]\nfn é() { \"\\\"é\"; r##\"a\"##; '\\n'; /* é */ }\n// é";
        for (end, _) in text.char_indices() {
            let (code, tests) = split(&text[..end]);
            assert_eq!(code.len() + tests.len(), end);
        }
    }
}
