//! Sums up the tasks that cannot be loaded or run.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::anyhow;

use crate::util::text::{counted, one_line};

const MAX_CAUSES: usize = 10;
const MAX_NAMES: usize = 5;
const MAX_CAUSE_BYTES: usize = 1000;

/// A line for each kind of cause, the commonest first. `causes` are by the task's folder.
pub fn lines(causes: &BTreeMap<String, String>, names_all: bool) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (folder, cause) in causes {
        let name = Path::new(folder).file_name().and_then(|name| name.to_str()).unwrap_or(folder);
        groups.entry(kind(name, cause)).or_default().push((name, cause));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let (max_causes, max_names) = if names_all { (usize::MAX, usize::MAX) } else { (MAX_CAUSES, MAX_NAMES) };
    let describe = |group: &Vec<(&str, &String)>| {
        let ((first, cause), others) = group.split_first()?;
        let names: Vec<_> = others.iter().take(max_names).map(|(name, _)| *name).collect();
        let alike = match others.len() - names.len() {
            _ if others.is_empty() => String::new(),
            0 => format!(" (likewise {})", names.join(", ")),
            more => format!(" (likewise {} and {more} more)", names.join(", ")),
        };
        Some(format!("{first}: {}{alike}", one_line(cause, MAX_CAUSE_BYTES)))
    };
    let rest = groups.iter().skip(max_causes).map(Vec::len).sum();
    let rest = (rest > 0).then(|| format!("and {} with other causes; --dry-run names all", counted(rest, "task")));
    groups.iter().take(max_causes).filter_map(describe).chain(rest).collect()
}

/// The cause's plain words, without the names, paths and numbers that differ from task to task.
fn kind<'a>(name: &str, cause: &'a str) -> Vec<&'a str> {
    let words = cause.split_whitespace().map(|word| word.trim_end_matches([':', ',', ';']));
    words.filter(|word| *word != name && word.chars().all(char::is_alphabetic)).collect()
}

pub fn nothing_is_left(causes: &BTreeMap<String, String>) -> anyhow::Error {
    match Vec::from_iter(causes.values()).as_slice() {
        [only] => anyhow!("{only}"),
        all => anyhow!("none of the {} tasks can be run:\n  {}", all.len(), lines(causes, false).join("\n  ")),
    }
}
