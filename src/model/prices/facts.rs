//! What the table says of a model beside its price, or of its nearest relative.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::table::Table;
use super::{at_its_maker, key};
use crate::protocol::names::ModelName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// With no effort set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reasons_unasked: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub always_reasons: bool,
    /// OpenAI's breakpoints, or those of DashScope's explicit cache. All of Anthropic's models take its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_cache_markers: bool,
}

pub fn facts(listed_name: &ModelName) -> Result<Facts> {
    let table = Table::current()?;
    let own = key(&at_its_maker(listed_name).unwrap_or_else(|| listed_name.clone()));
    for name in [&own, &key(listed_name)] {
        if let Some(facts) = table.facts(name)? {
            return Ok(facts);
        }
    }
    if let Some(relative) = nearest_relative(&own, table.names()) {
        return Ok(table.facts(relative)?.unwrap_or_default());
    }
    // Behind a gateway a model reasons as it does anywhere, but the cache is the gateway's affair.
    let ending = format!("/{}", listed_name.model.to_lowercase());
    let namesake = table.names().find(|name| name.ends_with(&ending));
    let facts = namesake.map(|name| table.facts(name)).transpose()?.flatten().unwrap_or_default();
    Ok(Facts { takes_cache_markers: false, ..facts })
}

/// `openai/gpt-5.4-mini-2026-03-17` is the family `openai/gpt-`, the version 5.4 and the variant `mini`.
struct Parts<'a> {
    family: &'a str,
    version: Vec<u32>,
    variant: Vec<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let (family, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        let words = || rest.split(['-', '.', ':']);
        // A longer number is a date.
        let version = words().map_while(|word| word.parse().ok().filter(|_| word.len() <= 2)).collect();
        Some(Self { family, version, variant: words().filter(|word| word.parse::<u32>().is_err()).collect() })
    }
}

/// The newest of its family that is no newer than it, and whose variant its own begins with.
fn nearest_relative<'a>(name: &str, listed: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let own = Parts::of(name)?;
    let others =
        listed.filter(|other| other.starts_with(own.family)).filter_map(|other| Some((other, Parts::of(other)?)));
    let relatives = others.filter(|(_, other)| {
        other.family == own.family && other.version <= own.version && own.variant.starts_with(&other.variant)
    });
    let nearest = relatives
        .max_by_key(|(name, other)| (other.version.clone(), other.variant.len(), std::cmp::Reverse(name.len())));
    nearest.map(|(name, _)| name)
}
