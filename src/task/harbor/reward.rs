//! Reads the rewards that a Harbor verifier leaves, and picks the one that is its verdict.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::protocol::verdict::Rewards;
use crate::sandbox::{Place, Sandbox};
use crate::task::grader::NoVerdict;
use crate::util::text::one_line;

const MAX_REWARD_BYTES: u64 = 1 << 20;
pub const JSON_REWARD_FILE: &str = "reward.json";
const TEXT_REWARD_FILE: &str = "reward.txt";

#[derive(Deserialize)]
#[serde(untagged)]
enum Value {
    Number(f64),
    Boolean(bool),
}

/// The inner error says why there is no valid reward. The outer error means that the sandbox broke.
pub async fn read(sandbox: &dyn Sandbox) -> Result<Result<Rewards, String>> {
    let read = |name| sandbox.text_if_any(Place::Verifier, name, MAX_REWARD_BYTES);
    if let Some(text) = read(JSON_REWARD_FILE).await? {
        return Ok(from_json(&text));
    }
    Ok(match read(TEXT_REWARD_FILE).await? {
        Some(text) => from_text(&text),
        None => Err(format!("it wrote neither {TEXT_REWARD_FILE} nor {JSON_REWARD_FILE}")),
    })
}

fn from_json(text: &str) -> Result<Rewards, String> {
    let values: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|_| {
        format!("{JSON_REWARD_FILE} is not an object of numbers and booleans: {:?}", one_line(text, 100))
    })?;
    let number = |value| match value {
        Value::Number(number) => number,
        Value::Boolean(is_true) => f64::from(u8::from(is_true)),
    };
    match values.is_empty() {
        true => Err(format!("{JSON_REWARD_FILE} holds no reward")),
        false => Ok(values.into_iter().map(|(key, value)| (key, number(value))).collect()),
    }
}

fn from_text(text: &str) -> Result<Rewards, String> {
    let reward = text.trim().parse().ok().filter(|reward: &f64| reward.is_finite());
    let reward = reward.ok_or_else(|| format!("{TEXT_REWARD_FILE} holds {:?}, not a number", one_line(text, 60)))?;
    Ok(Rewards::from([("reward".into(), reward)]))
}

/// The key of the reward that decides, and whether that reward is a pass. `named` is from `--reward-key`.
pub fn verdict<'a>(rewards: &'a Rewards, named: Option<&str>) -> Result<(&'a str, bool), NoVerdict> {
    let named = named.and_then(|key| rewards.get_key_value(key));
    // A `success` other than 0 or 1 is a rate or a count, and no verdict.
    let success = rewards.get_key_value("success").filter(|(_, value)| [0.0, 1.0].contains(value));
    let only = rewards.first_key_value().filter(|_| rewards.len() == 1);
    match named.or(success).or(rewards.get_key_value("reward")).or(only) {
        Some((key, value)) => Ok((key, *value >= 1.0)),
        None => Err(NoVerdict::Ambiguous(one_line(&Vec::from_iter(rewards.keys().cloned()).join(", "), 200))),
    }
}
