//! Token counts as Chat Completions and Responses servers give them, wherever each puts them.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::protocol::money::Usage;

/// A count of tokens, or `None` if it is negative or no number. A bad count must not lose a reply that was paid for.
#[derive(Clone, Copy, Default)]
pub struct TokenCount(pub Option<u64>);

impl<'de> Deserialize<'de> for TokenCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        Ok(Self(value.as_u64().or(number.filter(|number| *number >= 0.0).map(|number| number as u64))))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireUsage {
    prompt_tokens: TokenCount,
    input_tokens: TokenCount,
    completion_tokens: TokenCount,
    output_tokens: TokenCount,
    total_tokens: TokenCount,
    prompt_tokens_details: Option<Details>,
    input_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    #[serde(flatten)]
    top: Details,
    /// OpenRouter's charge, in dollars.
    cost: Value,
    is_byok: Value,
    cost_details: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    cached_tokens: TokenCount,
    prompt_cache_hit_tokens: TokenCount,
    cache_read_input_tokens: TokenCount,
    cache_write_tokens: TokenCount,
    cache_creation_input_tokens: TokenCount,
    cache_write_tokens_details: Option<Box<Details>>,
    cache_creation: Option<Box<Details>>,
    #[serde(flatten)]
    long_writes: LongCacheWrites,
    /// DashScope's name for its explicit cache.
    cache_type: Value,
    reasoning_tokens: TokenCount,
}

/// The tokens written to a cache with the longer of a provider's two lifetimes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct LongCacheWrites {
    ttl_12h_tokens: TokenCount,
    ephemeral_1h_input_tokens: TokenCount,
}

impl LongCacheWrites {
    pub fn long(self) -> u64 {
        largest([self.ttl_12h_tokens, self.ephemeral_1h_input_tokens]).unwrap_or(0)
    }
}

fn largest(counts: impl IntoIterator<Item = TokenCount>) -> Option<u64> {
    counts.into_iter().filter_map(|count| count.0).max()
}

impl WireUsage {
    /// With the user's own key, `cost` is only OpenRouter's fee, and the model's maker charges the rest.
    fn stated_usd(&self) -> Option<f64> {
        let upstream = match self.is_byok.as_bool() {
            Some(true) => self.cost_details["upstream_inference_cost"].as_f64()?,
            _ => 0.0,
        };
        Some(self.cost.as_f64()? + upstream).filter(|usd| *usd >= 0.0)
    }
}

impl From<WireUsage> for Usage {
    fn from(wire: WireUsage) -> Self {
        let input = largest([wire.prompt_tokens, wire.input_tokens]).unwrap_or(0);
        let visible = largest([wire.completion_tokens, wire.output_tokens]).unwrap_or(0);
        // Gemini bills thinking as output, but counts it only in the total.
        let output = visible.max(wire.total_tokens.0.unwrap_or(0).saturating_sub(input));
        let nested = [
            &wire.prompt_tokens_details,
            &wire.input_tokens_details,
            &wire.completion_tokens_details,
            &wire.output_tokens_details,
        ];
        let outer = || nested.into_iter().flatten().chain([&wire.top]);
        let inner = || outer().flat_map(|it| [&it.cache_write_tokens_details, &it.cache_creation]).flatten();
        let details = || outer().chain(inner().map(Box::as_ref));
        let cached =
            details().flat_map(|it| [it.cached_tokens, it.prompt_cache_hit_tokens, it.cache_read_input_tokens]);
        let written = details().flat_map(|it| [it.cache_write_tokens, it.cache_creation_input_tokens]);
        let cache_write = largest(written).unwrap_or(0);
        Self {
            input,
            cached: largest(cached).unwrap_or(0),
            cache_write,
            explicit_cache: cache_write > 0 || details().any(|it| it.cache_type == "ephemeral"),
            long_cache_write: details().map(|it| it.long_writes.long()).max().unwrap_or(0),
            output,
            reasoning: largest(details().map(|it| it.reasoning_tokens)).unwrap_or(output - visible),
            stated_nano_usd: wire.stated_usd().map(|usd| (usd * 1e9).round() as u64),
            ..Self::default()
        }
    }
}
