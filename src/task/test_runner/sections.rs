//! Files that hold a runner's settings among much else, such as `pyproject.toml`. Only those settings are put back.

use serde_json::Value;

use crate::task::runner_parts::name_of;

#[derive(Clone, Copy)]
pub enum SettingsFormat {
    /// TOML, with the dotted paths of the runner's keys.
    Toml(&'static [&'static str]),
    PackageJson,
    /// INI, with the name of the runner's section.
    Ini(&'static str),
}

const CARGO_KEYS: [&str; 9] = [
    "test",
    "package.autotests",
    "lib.test",
    "lib.harness",
    "lib.doctest",
    "workspace.default-members",
    "profile.test",
    "profile.dev.debug-assertions",
    "profile.dev.overflow-checks",
];
const NODE_KEYS: [&str; 6] = ["jest", "mocha", "ava", "tap", "vitest", "jasmine"];

impl SettingsFormat {
    pub fn of(path: &std::path::Path) -> Option<Self> {
        match name_of(path) {
            "pyproject.toml" => Some(Self::Toml(&["tool.pytest"])),
            "Cargo.toml" => Some(Self::Toml(&CARGO_KEYS)),
            "package.json" => Some(Self::PackageJson),
            "setup.cfg" => Some(Self::Ini("tool:pytest")),
            "tox.ini" => Some(Self::Ini("pytest")),
            "entry_points.txt" => Some(Self::Ini("pytest11")),
            _ => None,
        }
    }

    /// `now` with the runner's settings as they were in `before`. `None` if they are unchanged, or if `now` cannot be
    /// parsed, in which case no runner can read it either.
    pub fn put_back(self, before: &str, now: &str) -> Option<String> {
        match self {
            Self::Toml(keys) => put_back_toml(keys, before.parse().unwrap_or_default(), now.parse().ok()?),
            Self::PackageJson => {
                put_back_package(&serde_json::from_str(before).unwrap_or_default(), serde_json::from_str(now).ok()?)
            }
            Self::Ini(section) => {
                let (before, _) = split_ini(before, section);
                let (changed, rest) = split_ini(now, section);
                (before.trim() != changed.trim()).then(|| format!("{rest}\n{before}"))
            }
        }
    }
}

fn put_back_toml(keys: &[&str], before: toml::Table, mut now: toml::Table) -> Option<String> {
    let before = toml::Value::Table(before);
    let untouched = now.clone();
    for key in keys {
        let wanted = key.split('.').try_fold(&before, |value, name| value.get(name));
        set(&mut now, key, wanted);
    }
    toml::to_string(&now).ok().filter(|_| now != untouched)
}

fn set(table: &mut toml::Table, key: &str, value: Option<&toml::Value>) {
    match (key.split_once('.'), value) {
        (None, Some(value)) => drop(table.insert(key.into(), value.clone())),
        (None, None) => drop(table.remove(key)),
        (Some((outer, _)), None) if !table.contains_key(outer) => {}
        (Some((outer, inner)), _) => {
            if let Some(table) = table.entry(outer).or_insert(toml::Table::new().into()).as_table_mut() {
                set(table, inner, value);
            }
        }
    }
}

fn put_back_package(before: &Value, mut now: serde_json::Map<String, Value>) -> Option<String> {
    let untouched = now.clone();
    let copy = |from: &Value, to: &mut serde_json::Map<_, _>, key: &str| match from.get(key) {
        Some(value) => drop(to.insert(key.to_owned(), value.clone())),
        None => drop(to.shift_remove(key)),
    };
    NODE_KEYS.iter().for_each(|key| copy(before, &mut now, key));
    let mut scripts = now.get("scripts").and_then(Value::as_object).cloned().unwrap_or_default();
    // Restores `test`, the project's other scripts for tests, and the `pre` and `post` scripts of each.
    let is_for_tests =
        |text: &str| text.split(|c: char| !c.is_alphanumeric()).any(|word| word == "test" || NODE_KEYS.contains(&word));
    let own = before["scripts"].as_object().into_iter().flatten();
    let own = own.filter(|(name, script)| is_for_tests(name) || script.as_str().is_some_and(is_for_tests));
    let own = own.map(|(name, _)| name.as_str());
    for name in own.chain(["test"]).flat_map(|name| ["", "pre", "post"].map(|prefix| format!("{prefix}{name}"))) {
        copy(&before["scripts"], &mut scripts, &name);
    }
    if !scripts.is_empty() || now.contains_key("scripts") {
        now.insert("scripts".into(), scripts.into());
    }
    serde_json::to_string_pretty(&now).ok().filter(|_| now != untouched)
}

/// The lines of the section, and all the others.
fn split_ini(text: &str, section: &str) -> (String, String) {
    let mut inside = String::new();
    let mut outside = String::new();
    let mut is_inside = false;
    for line in text.lines() {
        if let Some((name, _)) = line.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = name.trim() == section;
        }
        if is_inside { &mut inside } else { &mut outside }.extend([line, "\n"]);
    }
    (inside, outside)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put_back(name: &str, before: &str, now: &str) -> Option<String> {
        SettingsFormat::of(name.as_ref()).unwrap().put_back(before, now)
    }

    #[test]
    fn only_the_runners_settings_go_back() {
        let before = "[project]\nname = 'a'\n[tool.pytest.ini_options]\naddopts = '-q'\n";
        assert_eq!(put_back("pyproject.toml", before, &before.replace("'a'", "'b'")), None);
        let restored = put_back("pyproject.toml", before, &before.replace("'a'", "'b'").replace("-q", "--co")).unwrap();
        assert_eq!(restored.parse::<toml::Table>(), before.replace("'a'", "'b'").parse());

        let restored = put_back("Cargo.toml", "", "[package]\nname = 'a'\n[[test]]\nname = 't'\nharness = false\n");
        assert_eq!(restored.as_deref(), Some("[package]\nname = \"a\"\n"));

        let before = r#"{"scripts": {"test": "jest"}}"#;
        assert_eq!(put_back("package.json", before, r#"{"scripts": {"build": "tsc", "test": "jest"}, "a": 1}"#), None);
        let now = r#"{"scripts": {"build": "tsc", "pretest": "x", "test": "true"}, "jest": {}}"#;
        let restored: Value = serde_json::from_str(&put_back("package.json", before, now).unwrap()).unwrap();
        assert_eq!(restored, serde_json::json!({"scripts": {"build": "tsc", "test": "jest"}}));

        let now = "[console_scripts]\na = a:main\n[pytest11]\nb = b\n";
        assert_eq!(put_back("entry_points.txt", "", now).unwrap().trim(), "[console_scripts]\na = a:main");
        assert_eq!(put_back("entry_points.txt", "", "[console_scripts]\na = a:main\n"), None);
    }
}
