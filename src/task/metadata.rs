//! The `[metadata]` of a Harbor task, by which a report can split its results.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::Task;

/// The table of settings for this machine, which says nothing about the task.
const LOCAL_TABLE: &str = "looparena";

impl Task {
    /// Each value as text. A list is joined by commas, and a key in a nested table is written `table.key`.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        // A release's case has more to hash after a NUL.
        let text = self.config.split('\0').next().unwrap_or_default();
        let mut fields = BTreeMap::new();
        if let Some(Value::Table(mut table)) = text.parse::<Table>().ok().and_then(|mut all| all.remove("metadata")) {
            table.remove(LOCAL_TABLE);
            flatten("", &table, &mut fields);
        }
        fields
    }
}

fn flatten(prefix: &str, table: &Table, fields: &mut BTreeMap<String, String>) {
    for (key, value) in table {
        match value {
            Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner, fields),
            _ => fields
                .extend(as_text(value).filter(|text| !text.is_empty()).map(|text| (format!("{prefix}{key}"), text))),
        }
    }
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Datetime(time) => Some(time.to_string()),
        Value::Array(items) => Some(items.iter().filter_map(as_text).collect::<Vec<_>>().join(", ")),
        Value::Table(_) => None,
        other => Some(other.to_string()),
    }
}
