//! YAML as Compose and PyYAML read it.

use anyhow::{Result, bail, ensure};
use serde::de::{Deserialize, Deserializer, Error};
use serde_norway::Value;

/// Reads a mapping that a person wrote, with no `<<` applied.
pub fn parse(text: &str) -> Result<Value> {
    ensure!(
        !text.trim_start().starts_with("```"),
        "line 1 opens a Markdown code block; remove it and its closing line"
    );
    let value = serde_norway::from_str(text);
    // YAML takes a no-break space for a letter, so a key before one becomes part of a text.
    let is_pasted = |line: &&str| {
        let (key, value) = line.trim_start_matches([' ', '-']).split_once(':').unwrap_or_default();
        let is_key = key.trim_start_matches('\u{a0}').chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        is_key && (key.starts_with('\u{a0}') || value.starts_with('\u{a0}'))
    };
    match text.lines().zip(1..).find(|(line, _)| is_pasted(line)) {
        Some((_, line)) if !value.as_ref().is_ok_and(Value::is_mapping) => {
            bail!("line {line} has a no-break space beside its key; retype it as a plain space")
        }
        _ => Ok(value?),
    }
}

/// Applies each `<<`, also in a mapping that is itself merged into another, which `Value::apply_merge` misses.
pub fn apply_merges(value: &mut Value) -> serde_norway::Result<()> {
    match value {
        Value::Mapping(mapping) => mapping.values_mut().try_for_each(apply_merges)?,
        Value::Sequence(items) => items.iter_mut().try_for_each(apply_merges)?,
        _ => {}
    }
    value.apply_merge()
}

/// Writes a document again. A number has lost its spelling by then, and in `env` the spelling is the value.
pub fn rewrite(document: &Value) -> Result<String> {
    ensure_no_decimal_variable(document)?;
    Ok(serde_norway::to_string(document)?)
}

fn ensure_no_decimal_variable(value: &Value) -> Result<()> {
    let variables = value.get("env").and_then(Value::as_mapping).into_iter().flatten();
    if let Some((name, number)) = variables.filter_map(|(name, it)| Some((name.as_str()?, it))).find(|it| it.1.is_f64())
    {
        bail!("`env` gives {name} the number {:?}; put it in quotes", number.as_f64().unwrap_or_default());
    }
    value.as_mapping().into_iter().flat_map(|mapping| mapping.values()).try_for_each(ensure_no_decimal_variable)
}

/// PyYAML also takes yes, no, on and off.
pub fn optional_switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    let switch = |word: String| match word.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(D::Error::custom(format!("expected true or false, and found {word:?}"))),
    };
    Option::<String>::deserialize(deserializer)?.map(switch).transpose()
}
