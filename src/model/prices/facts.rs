//! What the price table says of a model besides its price. An unlisted model takes after its nearest listed relative.

use anyhow::Result;

use super::table::PriceTable;
use super::{Facts, key, name_at_maker};
use crate::protocol::names::ModelName;

pub fn facts(listed_name: &ModelName) -> Result<Facts> {
    let table = PriceTable::current()?;
    let own = key(&name_at_maker(listed_name).unwrap_or_else(|| listed_name.clone()));
    for name in [&own, &key(listed_name)] {
        if let Some(facts) = table.facts(name)? {
            return Ok(facts);
        }
    }
    if let Some(relative) = nearest_relative(&own, table.names()) {
        return Ok(table.facts(relative)?.unwrap_or_default());
    }
    // A model reasons the same behind any gateway, but caching depends on the gateway.
    let ending = format!("/{}", listed_name.model.to_lowercase());
    let same_model = table.names().find(|name| name.ends_with(&ending));
    let facts = same_model.map(|name| table.facts(name)).transpose()?.flatten().unwrap_or_default();
    Ok(Facts { takes_cache_markers: false, ..facts })
}

/// `openai/gpt-5.4-mini-2026-03-17` is the family `openai/gpt-`, the version 5.4 and the variant `mini`.
struct NameParts<'a> {
    family: &'a str,
    version: Vec<u32>,
    variant: Vec<&'a str>,
}

impl<'a> NameParts<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let (family, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        let words = || rest.split(['-', '.', ':']);
        // A longer number is a date.
        let version = words().map_while(|word| word.parse().ok().filter(|_| word.len() <= 2)).collect();
        Some(Self { family, version, variant: words().filter(|word| word.parse::<u32>().is_err()).collect() })
    }
}

/// The newest listed model of the same family that is no newer than `name`, and whose variant is a prefix of its
/// variant.
fn nearest_relative<'a>(name: &str, listed: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let own = NameParts::of(name)?;
    let others =
        listed.filter(|other| other.starts_with(own.family)).filter_map(|other| Some((other, NameParts::of(other)?)));
    let relatives = others.filter(|(_, other)| {
        other.family == own.family && other.version <= own.version && own.variant.starts_with(&other.variant)
    });
    let nearest = relatives
        .max_by_key(|(name, other)| (other.version.clone(), other.variant.len(), std::cmp::Reverse(name.len())));
    nearest.map(|(name, _)| name)
}
