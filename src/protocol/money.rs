//! Tokens, prices and the two costs of a call.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

use super::cast::ModelName;

/// Token counts, the same for every provider: `cached` and `cache_write` are parts of `input`,
/// and `reasoning` is a part of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    /// The part of `cache_write` with the longer of a provider's two lifetimes.
    #[serde(skip_serializing_if = "is_default")]
    pub long_cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
    /// The server gave no counts, so these come from the size of the text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// As the response names it. This and the rest are of one call, and are not summed.
    #[serde(skip_serializing_if = "is_default")]
    pub service_tier: ServiceTier,
    /// What the provider says that it charges, in billionths of a dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated_nano_usd: Option<u64>,
    /// Some prices go by the hour of the day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began_at: Option<jiff::Timestamp>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceTier {
    #[default]
    Standard,
    Flex,
    Priority,
}

impl ServiceTier {
    pub fn named(name: Option<&str>) -> Self {
        match name {
            Some("flex") => Self::Flex,
            Some("priority" | "fast") => Self::Priority,
            _ => Self::Standard,
        }
    }
}

impl Usage {
    pub fn estimate(input_bytes: usize, output_bytes: usize) -> Self {
        let tokens = |bytes: usize| bytes.div_ceil(4) as u64;
        let (input, output) = (tokens(input_bytes), tokens(output_bytes));
        Self { input, output, estimated: true, ..Self::default() }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.long_cache_write = self.long_cache_write.saturating_add(other.long_cache_write);
        self.output = self.output.saturating_add(other.output);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
        self.estimated = self.estimated || other.estimated;
    }
}

/// USD per million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<Tier>,
}

/// The rates of a whole call whose input is longer than `above_tokens`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub above_tokens: u64,
    pub input: f64,
    pub output: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

pub type Prices = BTreeMap<ModelName, Price>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// The paper's cost: every token at list price, as if nothing were cached.
    pub list: f64,
    /// What the provider charges, with its cache.
    pub billed: f64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { list: self.list + other.list, billed: self.billed + other.billed }
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}

impl Price {
    /// The base rates, then the tiers.
    pub fn all_tiers(&self) -> impl Iterator<Item = Tier> {
        [self.base()].into_iter().chain(self.tiers.iter().copied())
    }

    fn base(&self) -> Tier {
        let Self { input, output, cached_input, cache_write, .. } = *self;
        Tier { above_tokens: 0, input, output, cached_input, cache_write }
    }

    /// The cost of one call.
    pub fn of(&self, usage: &Usage) -> Cost {
        let reached = self.tiers.iter().filter(|tier| usage.input > tier.above_tokens);
        let rates = reached.max_by_key(|tier| tier.above_tokens).copied().unwrap_or(self.base());
        let cached = usage.cached.min(usage.input);
        let written = usage.cache_write.min(usage.input - cached);
        let output = usage.output as f64 * rates.output;
        let billed_input = (usage.input - cached - written) as f64 * rates.input
            + cached as f64 * rates.cached_input.unwrap_or(rates.input)
            + written as f64 * rates.cache_write.unwrap_or(rates.input);
        Cost { list: (usage.input as f64 * rates.input + output) / 1e6, billed: (billed_input + output) / 1e6 }
    }
}

/// Dollars for people: cents, or more places for a sum that would round to nothing.
pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.1 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}
