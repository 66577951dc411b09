//! How a run is named, in its journal, in exports and on disk.

use serde::{Deserialize, Serialize};

use crate::protocol::names::WorkerName;
use crate::protocol::setting::Setting;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunKey {
    pub case_id: String,
    pub setting: Setting,
    pub worker: WorkerName,
    /// The method's name.
    pub method: String,
    /// Only where the name is not enough, because the panel repeats the method for several Workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method_id: Option<String>,
    pub repeat_id: u32,
}

impl RunKey {
    /// Also the run's folder under `runs/`.
    pub fn id(&self) -> String {
        let method = self.method_id.clone().unwrap_or_else(|| path_part(&self.method));
        format!("{}/{}/{method}/{}", self.setting, path_part(&self.case_id), self.repeat_id)
    }
}

/// A readable folder name that no other text maps to, even where letter case is ignored.
pub fn path_part(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    let is_tidy = text.len() <= MAX_CHARS && !text.starts_with('.') && !text.is_empty();
    if is_tidy && text.chars().all(|c| is_plain(c) || c == '/') {
        return text.replace('/', "+");
    }
    let keep = |c: char| if is_plain(c.to_ascii_lowercase()) { c } else { '_' };
    let readable: String = text.trim_start_matches('.').chars().take(MAX_CHARS).map(keep).collect();
    format!("{readable}@{}", &blake3::hash(text.as_bytes()).to_hex()[..8])
}

#[cfg(test)]
mod tests {
    use super::path_part;

    #[test]
    fn folder_names_are_safe_and_distinct() {
        assert_eq!(path_part("openai/gpt-5.5"), "openai+gpt-5.5");
        let texts = ["a/b", "a+b", "A/b", "a b", "a_b", "..", "", "日本", &"x".repeat(300)];
        let names: std::collections::BTreeSet<_> = texts.iter().map(|text| path_part(text).to_lowercase()).collect();
        assert_eq!(names.len(), texts.len());
        assert!(names.iter().all(|name| name.len() < 100 && !name.contains('/') && !name.starts_with('.')));
    }
}
