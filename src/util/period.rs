//! Lengths of time as users write them: `10h`, `1h 30m` or a number of seconds.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_with::SerializeDisplay;

/// A length of time of at least a second.
#[derive(Clone, Copy, Debug, SerializeDisplay, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

/// A length of time that may be 0.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Wait(pub Duration);

impl Period {
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);
}

fn parse(text: &str, least: Duration) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let parsed = text.parse::<SignedDuration>().or_else(|_| format!("{text}s").parse());
    let length = parsed.ok().and_then(|length| Duration::try_from(length).ok());
    let length = length.filter(|length| (least..=Period::LONGEST).contains(length));
    length.ok_or_else(|| format!("expected a time from {} to 720h, such as 45s, 90m or 10h", Period(least)))
}

fn text_of(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text, Duration::from_secs(1)).map(Self)
    }
}

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text, Duration::ZERO).map(Self)
    }
}

impl TryFrom<toml::Value> for Period {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        text_of(&value).parse()
    }
}

impl TryFrom<toml::Value> for Wait {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        text_of(&value).parse()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::from_secs(self.0.as_secs() as i64))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::from_millis(self.0.as_millis() as i64))
    }
}
