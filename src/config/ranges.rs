//! Parsers for numbers that have bounds. As an option's own parser, each lets an error name the flag, or the line of a file.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};

use crate::plan::Execution;
use crate::util::number::{Number, out_of_range};

const MAX_COUNT: u32 = 10_000;

pub fn count(text: &str) -> Result<NonZeroU32> {
    let count = Number::parse(text).and_then(Number::whole).map_err(anyhow::Error::msg)?;
    ensure!(count <= MAX_COUNT.into(), "a number of runs or repeats can be at most {MAX_COUNT}");
    u32::try_from(count).ok().and_then(NonZeroU32::new).with_context(|| out_of_range(count))
}

pub fn dollars(text: &str) -> Result<f64> {
    let usd = text.trim().parse().ok().filter(|usd| (0.0..1e12).contains(usd));
    usd.context("write a sum of dollars, 0 or more, with no sign, such as 2.50")
}

pub fn seconds(text: &str) -> Result<f64> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=Execution::MAX_SECONDS).contains(seconds));
    seconds.with_context(|| format!("write a number of seconds, from 0 to {}", Execution::MAX_SECONDS))
}
