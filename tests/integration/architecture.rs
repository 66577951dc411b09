//! Holds the parts to the rows of docs/architecture.md.

use std::path::Path;

use crate::support::files_under;

/// From the top. A part uses only those on later rows, so there can be no cycle.
fn rows() -> Vec<Vec<&'static str>> {
    let table = include_str!("../../docs/architecture.md").lines().filter_map(|line| line.strip_prefix("| `"));
    table.flat_map(|row| row.split('|').next()).map(|parts| parts.split('`').step_by(2).collect()).collect()
}

/// Each part, file and line of code, less comments and what follows a file's test module.
fn lines() -> Vec<(String, String, String)> {
    let (source, mut lines) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    for file in files_under(&source).iter().filter(|file| file.extension().is_some_and(|ending| ending == "rs")) {
        let name = file.strip_prefix(&source).unwrap_or(file).display().to_string();
        let Some((part, _)) = name.split_once('/') else { continue };
        let text = std::fs::read_to_string(file).unwrap_or_default();
        let code = text.split("#[cfg(test)]\nmod tests {").take(1).flat_map(str::lines);
        let code = code.filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(code.map(|line| (part.to_owned(), name.clone(), line.to_owned())));
    }
    assert!(lines.len() > 5000);
    lines
}

#[test]
fn a_part_uses_only_the_rows_below_it() {
    let rows = rows();
    let row_of =
        |part: &str| rows.iter().position(|row| row.contains(&part)).unwrap_or_else(|| panic!("{part} has no row"));
    let reference = regex::Regex::new(r"\bcrate::(?:(\w+)|\{([\w, ]+)\}|(\{))").unwrap();
    for (part, file, line) in lines() {
        for found in reference.captures_iter(&line) {
            let used = found.get(1).or(found.get(2)).unwrap_or_else(|| panic!("{file}: name one part in each `use`"));
            for used in used.as_str().split(", ").filter(|used| *used != part) {
                assert!(row_of(used) > row_of(&part), "{file} uses {used}");
                assert!(part != "report" || !["model", "sandbox"].contains(&used), "{file} uses {used}");
            }
        }
        let climbs = line.matches("super::").count();
        assert!(
            !line.contains(&"super::".repeat(file.matches('/').count() + 1)) || climbs == 0,
            "{file} climbs out of its part"
        );
    }
}

#[test]
fn the_rules_and_the_arithmetic_do_no_input_or_output() {
    for (_, file, line) in lines().iter().filter(|(part, ..)| part == "protocol" || part == "stats") {
        let doors = ["std::fs", "std::io", "std::net", "std::env", "std::process", "tokio", "reqwest"];
        assert!(!doors.iter().any(|door| line.contains(door)), "{file}: {line}");
    }
}
