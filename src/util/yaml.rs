//! YAML as Compose and PyYAML read it.

use serde_norway::{Result, Value};

/// Applies each `<<`, also in a mapping that is itself merged into another, which `Value::apply_merge` misses.
pub fn apply_merges(value: &mut Value) -> Result<()> {
    match value {
        Value::Mapping(mapping) => mapping.values_mut().try_for_each(apply_merges)?,
        Value::Sequence(items) => items.iter_mut().try_for_each(apply_merges)?,
        _ => {}
    }
    value.apply_merge()
}
