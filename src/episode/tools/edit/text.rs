//! Edits that keep what a model cannot see: each line's ending, and a byte-order mark. A model writes `\n` for any
//! ending. If it writes `\r\n`, its text is used unchanged.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, capture_diff_slices_deadline};

const BYTE_ORDER_MARK: &str = "\u{feff}";
const CRLF: &str = "\r\n";
const DIFF_TIME: Duration = Duration::from_secs(1);

pub fn line_count(file: &str) -> usize {
    file[body_start(file)..].lines().count()
}

pub fn rewrite(file: &str, new: &str) -> String {
    splice(file, body_start(file)..file.len(), new)
}

/// The error is how many times `old` occurs.
pub fn replace(file: &str, old: &str, new: &str) -> Result<String, usize> {
    let start = if old.starts_with(BYTE_ORDER_MARK) { 0 } else { body_start(file) };
    let body = &file[start..];
    let unix_old = old.replace(CRLF, "\n");
    let found = match find_once(&body.replace(CRLF, "\n"), &unix_old) {
        Ok(range) => offset_with_crlf(body, range.start)..offset_with_crlf(body, range.end),
        Err(count) if old.contains('\r') => find_once(body, old).map_err(|_| count)?,
        Err(count) => return Err(count),
    };
    let range = start + found.start..start + found.end;
    let changes_only_endings = old != new && unix_old == new;
    Ok(if changes_only_endings {
        [&file[..range.start], new, &file[range.end..]].concat()
    } else {
        splice(file, range, new)
    })
}

pub fn insert(file: &str, lines_before: usize, new: &str) -> String {
    let start = body_start(file);
    let offset = start + file[start..].split_inclusive('\n').take(lines_before).map(str::len).sum::<usize>();
    let before = &file[start..offset];
    let ending = last_ending(before).or_else(|| first_ending(&file[offset..])).unwrap_or("\n");
    let opening = if before.is_empty() || before.ends_with('\n') { "" } else { ending };
    let closing = if new.ends_with('\n') { "" } else { ending };
    let new = with_endings_of("", without_second_mark(file, offset, new), ending);
    [&file[..offset], opening, &new, closing, &file[offset..]].concat()
}

fn body_start(file: &str) -> usize {
    if file.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }
}

fn without_second_mark<'a>(file: &str, offset: usize, new: &'a str) -> &'a str {
    if &file[..offset] == BYTE_ORDER_MARK { &new[body_start(new)..] } else { new }
}

fn find_once(text: &str, wanted: &str) -> Result<Range<usize>, usize> {
    match (text.find(wanted), text.matches(wanted).count()) {
        (Some(start), 1) => Ok(start..start + wanted.len()),
        (_, count) => Err(count),
    }
}

/// Where an offset into the text with Unix line ends lies in the text itself.
fn offset_with_crlf(text: &str, unix_offset: usize) -> usize {
    let endings = text.match_indices(CRLF).enumerate();
    unix_offset + endings.take_while(|(earlier, (offset, _))| offset - earlier < unix_offset).count()
}

fn splice(file: &str, range: Range<usize>, new: &str) -> String {
    let before = &file[..range.start];
    let after = &file[range.end..];
    let nearby = first_ending(after).or_else(|| last_ending(&file[..range.end])).unwrap_or("\n");
    let new = without_second_mark(file, range.start, new);
    [before, &with_endings_of(&file[range], new, nearby), after].concat()
}

/// A line that stays keeps its ending. A changed one has that of the line it replaces, and a new one that of the line
/// above. `nearby` serves where `old` has none to give.
fn with_endings_of(old: &str, new: &str, nearby: &str) -> String {
    if new.contains(CRLF) || (!old.contains(CRLF) && nearby != CRLF) {
        return new.to_owned();
    }
    let (old_lines, old_endings): (Vec<_>, Vec<_>) = old.split_inclusive('\n').map(split_ending).unzip();
    let (new_lines, new_endings): (Vec<_>, Vec<_>) = new.split_inclusive('\n').map(split_ending).unzip();
    let deadline = Some(Instant::now() + DIFF_TIME);
    let mut text = String::with_capacity(new.len());
    for operation in capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline) {
        let replaced = operation.old_range();
        for (position, line) in operation.new_range().enumerate() {
            let old_line = (replaced.start + position).min(replaced.end.saturating_sub(1));
            let ending = old_endings.get(old_line).copied().flatten().unwrap_or(nearby);
            text.extend([new_lines[line], new_endings[line].map_or("", |_| ending)]);
        }
    }
    text
}

fn split_ending(line: &str) -> (&str, Option<&'static str>) {
    let split = |ending| Some((line.strip_suffix(ending)?, Some(ending)));
    split(CRLF).or_else(|| split("\n")).unwrap_or((line, None))
}

fn first_ending(text: &str) -> Option<&'static str> {
    split_ending(&text[..=text.find('\n')?]).1
}

fn last_ending(text: &str) -> Option<&'static str> {
    split_ending(&text[..=text.rfind('\n')?]).1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_writes_an_ending_or_the_mark_means_it() {
        assert_eq!(replace("a\r\nb\n", "a\r\n", "a\n").unwrap(), "a\nb\n");
        assert_eq!(replace("a\r\nb\n", "a\r", "a").unwrap(), "a\nb\n");
        assert_eq!(replace("a\nb\n", "a\n", "a\r\n").unwrap(), "a\r\nb\n");
        assert_eq!(replace("a\r\nb\r\n", "a\r\nb", "a\nB").unwrap(), "a\r\nB\r\n");
        assert_eq!(replace("\u{feff}a", "\u{feff}", "").unwrap(), "a");
        assert_eq!(replace("a\r\nb a\nb", "a\nb", ""), Err(2));
        assert_eq!(rewrite("\u{feff}a\r\n", "\u{feff}b\r\nc\n"), "\u{feff}b\r\nc\n");
        assert_eq!(insert("\u{feff}", 0, "a"), "\u{feff}a\n");
    }

    /// Each tool makes the same random edit, as a model that sees neither endings nor the mark would ask for it.
    #[test]
    fn every_byte_outside_an_edit_is_kept() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mark = if random.bool() { BYTE_ORDER_MARK } else { "" };
            let styles = [&["\n"][..], &[CRLF], &["\n", CRLF]][random.usize(..3)];
            let line = |number: usize| {
                format!("<{number}>{}{}", ["", " é", "\rx"][number % 3], random.choice(styles).unwrap())
            };
            let mut lines: Vec<_> = (0..8).map(line).collect();
            if random.bool() {
                lines[7] = "<7>".into();
            }
            let file = mark.to_owned() + &lines.concat();
            let shown = |lines: &[String]| lines.concat().replace(CRLF, "\n");
            let start = random.usize(..7);
            let end = random.usize(start..7);
            let added: String = (0..random.usize(1..4)).map(|number| format!("new {number}\n")).collect();
            let check = |edited: String, end: usize| {
                let middle = edited.strip_prefix(&(mark.to_owned() + &lines[..start].concat()));
                let middle = middle.and_then(|rest| rest.strip_suffix(&lines[end..].concat()));
                let middle = middle.unwrap_or_else(|| panic!("seed {seed}: {file:?} became {edited:?}"));
                assert_eq!(middle.replace(CRLF, "\n"), added, "seed {seed}");
                assert!(styles.len() > 1 || middle == added.replace('\n', styles[0]), "seed {seed}: {middle:?}");
            };

            assert_eq!(rewrite(&file, &shown(&lines)), file, "seed {seed}");
            check(rewrite(&file, &(shown(&lines[..start]) + &added + &shown(&lines[end..]))), end);
            check(insert(&file, start, &added), start);
            let first = random.usize(..=start);
            let last = random.usize(end + 1..=8);
            let new = shown(&lines[first..start]) + &added + &shown(&lines[end..last]);
            check(replace(&file, &shown(&lines[first..last]), &new).unwrap(), end);
        }
    }
}
