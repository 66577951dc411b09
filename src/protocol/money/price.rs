//! A model's rates, and which of them a call pays.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Cost, ServiceTier, Usage, is_default};

/// USD per million tokens. The rates are those of a [`Tier`].
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
    pub long_cache_write: Option<f64>,
    pub explicit_cached_input: Option<f64>,
    pub reasoning: Option<f64>,
    pub context_window: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<Tier>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flex: Vec<Tier>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub priority: Vec<Tier>,
    pub off_peak: Option<OffPeak>,
}

/// The rates of a whole call whose input is longer than `above_tokens`.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    #[serde(default, skip_serializing_if = "is_default")]
    pub above_tokens: u64,
    pub input: f64,
    pub output: f64,
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
    pub long_cache_write: Option<f64>,
    pub explicit_cached_input: Option<f64>,
    pub reasoning: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OffPeak {
    pub rates: Vec<Tier>,
    pub hours: Vec<Hours>,
}

/// A span of the day in UTC. It runs past midnight if `to` is not after `from`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hours {
    pub from: Time,
    pub to: Time,
    /// Monday is 1. An empty list means every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weekdays: Vec<i8>,
}

impl Hours {
    fn contain(&self, moment: Timestamp) -> bool {
        let moment = Offset::UTC.to_datetime(moment);
        let has_begun = moment.time() >= self.from;
        let has_ended = moment.time() >= self.to;
        let is_in_hours = if self.from < self.to { has_begun && !has_ended } else { has_begun || !has_ended };
        is_in_hours && (self.weekdays.is_empty() || self.weekdays.contains(&moment.weekday().to_monday_one_offset()))
    }
}

impl Tier {
    /// The rates that the tier has, by name.
    pub fn rates(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let rates = [
            ("input", Some(self.input)),
            ("output", Some(self.output)),
            ("reasoning", self.reasoning),
            ("cached input", self.cached_input),
            ("explicitly cached input", self.explicit_cached_input),
            ("cache write", self.cache_write),
            ("long cache write", self.long_cache_write),
        ];
        rates.into_iter().filter_map(|(name, rate)| Some((name, rate?)))
    }

    fn usd(&self, usage: &Usage) -> f64 {
        let cached = usage.cached.min(usage.input);
        let written = usage.cache_write.min(usage.input - cached);
        let written_long = usage.long_cache_write.min(written);
        let reasoning = self.reasoning.map_or(0, |_| usage.reasoning.min(usage.output));
        let read_rate = self.explicit_cached_input.filter(|_| usage.explicit_cache).or(self.cached_input);
        // An unlisted long-lived write is taken at twice the input rate or more, since no provider charges less.
        let long_rate = self.long_cache_write.or(self.cache_write.map(|rate| rate.max(2.0 * self.input)));
        let parts = [
            (usage.input - cached - written, None),
            (cached, read_rate),
            (written - written_long, self.cache_write),
            (written_long, long_rate),
            (usage.output - reasoning, Some(self.output)),
            (reasoning, self.reasoning),
        ];
        parts.into_iter().map(|(tokens, rate)| tokens as f64 * rate.unwrap_or(self.input)).sum::<f64>() / 1e6
    }
}

fn tier_for(tiers: &[Tier], usage: &Usage) -> Option<Tier> {
    tiers.iter().filter(|tier| usage.input > tier.above_tokens).max_by_key(|tier| tier.above_tokens).copied()
}

impl From<Tier> for Price {
    fn from(base: Tier) -> Self {
        let Tier {
            input, output, cached_input, cache_write, long_cache_write, explicit_cached_input, reasoning, ..
        } = base;
        Self {
            input,
            output,
            cached_input,
            cache_write,
            long_cache_write,
            explicit_cached_input,
            reasoning,
            ..Self::default()
        }
    }
}

impl Price {
    /// Every tier, with the name of its service.
    pub fn all_tiers(&self) -> impl Iterator<Item = (&'static str, Tier)> {
        let off_peak = self.off_peak.as_ref().map_or(&[][..], |off_peak| &off_peak.rates);
        let others =
            [("standard", &*self.tiers), ("flex", &self.flex), ("priority", &self.priority), ("off-peak", off_peak)];
        let others = others.into_iter().flat_map(|(name, tiers)| tiers.iter().map(move |tier| (name, *tier)));
        [("standard", self.base())].into_iter().chain(others)
    }

    fn base(&self) -> Tier {
        let Self {
            input, output, cached_input, cache_write, long_cache_write, explicit_cached_input, reasoning, ..
        } = *self;
        Tier {
            above_tokens: 0,
            input,
            output,
            cached_input,
            cache_write,
            long_cache_write,
            explicit_cached_input,
            reasoning,
        }
    }

    /// Only the rates that a plan of release 0.1.0 could hold: standard input and output, and one kind of cache.
    pub fn basic(&self) -> Self {
        let basic = |tier: Tier| Tier { long_cache_write: None, explicit_cached_input: None, reasoning: None, ..tier };
        let tiers = self.tiers.iter().copied().map(basic).collect();
        Self { context_window: self.context_window, tiers, ..basic(self.base()).into() }
    }

    /// The cost of one call.
    pub fn of(&self, usage: &Usage) -> Cost {
        let standard = tier_for(&self.tiers, usage).unwrap_or(self.base());
        let is_off_peak =
            |off_peak: &&OffPeak| usage.began_at.is_some_and(|at| off_peak.hours.iter().any(|hours| hours.contain(at)));
        let special = match usage.service_tier {
            ServiceTier::Flex => tier_for(&self.flex, usage),
            ServiceTier::Priority => tier_for(&self.priority, usage),
            ServiceTier::Standard => {
                self.off_peak.as_ref().filter(is_off_peak).and_then(|it| tier_for(&it.rates, usage))
            }
        };
        let list = standard.usd(&Usage { cached: 0, cache_write: 0, ..*usage });
        Cost { list: Some(list), billed: usage.stated_usd().unwrap_or_else(|| special.unwrap_or(standard).usd(usage)) }
    }
}
