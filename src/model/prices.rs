//! Reads prices: from the built-in table, or from a user's file, ours or LiteLLM's.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::protocol::cast::ModelName;
use crate::protocol::money::{Price, Prices, Tier};
use crate::workspace::disk;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    models: BTreeMap<String, Price>,
}

/// What the built-in table says of a model, beside its price.
#[derive(Default)]
pub struct Facts {
    pub max_output_tokens: Option<u32>,
    /// With no effort set.
    pub reasons_unasked: bool,
    pub always_reasons: bool,
}

pub fn facts(_listed_name: &ModelName) -> Result<Facts> {
    Ok(Facts::default())
}

/// The user's price under either name, or else the built-in one.
pub fn find(name: &ModelName, listed_name: &ModelName, file: Option<&Path>) -> Result<Option<Price>> {
    let names = [name.clone(), listed_name.clone()];
    let mut given = file.map(|file| from_file(&names, file)).transpose()?.unwrap_or_default();
    let given = given.remove(name).or_else(|| given.remove(listed_name));
    Ok(given.or(built_in(&names[1..])?.remove(listed_name)))
}

/// The prices of those `models` that have one.
pub fn built_in(models: &[ModelName]) -> Result<Prices> {
    from_table(include_str!("prices.toml"), models)
}

/// The prices that the file itself gives for `models`.
pub fn from_file(models: &[ModelName], file: &Path) -> Result<Prices> {
    let text = disk::read_text(file)?;
    let read = if text.trim_start().starts_with('{') { from_litellm } else { from_table };
    read(&text, models).with_context(|| format!("cannot read the prices in {}", file.display()))
}

fn from_table(text: &str, models: &[ModelName]) -> Result<Prices> {
    let mut listed = BTreeMap::new();
    for (name, price) in toml::from_str::<Table>(text)?.models {
        let full_name = name.parse::<ModelName>().map_err(anyhow::Error::msg)?.to_string().to_lowercase();
        ensure!(listed.insert(full_name, checked(&name, price)?).is_none(), "{name} is listed twice");
    }
    let price = |model: &ModelName| Some((model.clone(), listed.get(&model.to_string().to_lowercase())?.clone()));
    Ok(models.iter().filter_map(price).collect())
}

fn checked(name: &str, price: Price) -> Result<Price> {
    let rates =
        price.all_tiers().flat_map(|tier| [Some(tier.input), Some(tier.output), tier.cached_input, tier.cache_write]);
    ensure!(rates.flatten().all(|rate| (0.0..1e9).contains(&rate)), "{name}: a price must be a number, 0 or more");
    ensure!(price.context_window != Some(0), "{name}: `context_window` must be above 0");
    Ok(price)
}

fn from_litellm(text: &str, models: &[ModelName]) -> Result<Prices> {
    let list: Map<String, Value> = serde_json::from_str(text)?;
    let named = |name: &str| list.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, entry)| entry);
    let mut prices = Prices::new();
    for model in models {
        // A bare name is one provider's: the same model costs something else at another.
        let is_own = |entry: &&Value| entry["litellm_provider"].as_str().unwrap_or("openai") == model.provider;
        let entry = named(&model.to_string()).or_else(|| named(&model.model).filter(is_own));
        let entry = entry.map(|entry| entry["alias_of"].as_str().and_then(named).unwrap_or(entry));
        if let Some(price) = entry.and_then(litellm_price) {
            prices.insert(model.clone(), checked(&model.to_string(), price)?);
        }
    }
    Ok(prices)
}

/// Higher tiers come as keys ending in `_above_200k_tokens`, or as a `tiered_pricing` list.
fn litellm_price(entry: &Value) -> Option<Price> {
    let by_suffix = entry.as_object()?.keys().filter_map(|key| {
        let suffix = key.strip_prefix("input_cost_per_token")?;
        let thousands: u64 = suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse().ok()?;
        litellm_tier(entry, suffix, thousands.saturating_mul(1000))
    });
    let listed = entry["tiered_pricing"].as_array().into_iter().flatten();
    let listed = listed.filter_map(|tier| litellm_tier(tier, "", tier["range"][0].as_f64()? as u64));
    let all = litellm_tier(entry, "", 0).into_iter().chain(by_suffix).chain(listed);
    let (base, tiers): (Vec<_>, Vec<_>) = all.partition(|tier| tier.above_tokens == 0);
    let Tier { input, output, cached_input, cache_write, .. } = *base.first()?;
    let context_window = entry["max_input_tokens"].as_f64().map(|tokens| tokens as u32).filter(|tokens| *tokens > 0);
    Some(Price { input, output, cached_input, cache_write, context_window, tiers })
}

fn litellm_tier(entry: &Value, suffix: &str, above_tokens: u64) -> Option<Tier> {
    // Rounded, so that 7.5e-7 a token is 0.75 a million and not 0.7499999999999999.
    let rate = |name: &str| {
        let per_token = entry[format!("{name}{suffix}")].as_f64().or(entry[name].as_f64())?;
        Some((per_token * 1e15).round() / 1e9)
    };
    Some(Tier {
        above_tokens,
        input: rate("input_cost_per_token")?,
        output: rate("output_cost_per_token")?,
        cached_input: rate("cache_read_input_token_cost"),
        // There 0 means that writing costs nothing extra.
        cache_write: rate("cache_creation_input_token_cost").filter(|rate| *rate != 0.0),
    })
}
