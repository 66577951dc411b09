//! Reads TOML that a person wrote. An error gives the line, a short part of it, and the cause.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::lenient;
use super::text::{head, one_line, short_cause, tail};

const EXCERPT_BYTES: usize = 50;

pub fn table(text: &str) -> Result<Spanned<DeTable<'_>>> {
    DeTable::parse(text).map_err(|error| fault(&error, text))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    lenient::read(Deserializer::from(table(text)?)).map_err(|error| fault(&error, text))
}

/// For a format that allows unknown keys. It warns of each that is nearly a known one.
pub fn parse_warning_of_typos<T: DeserializeOwned>(text: &str, file: &Path) -> Result<T> {
    lenient::read_warning_of_typos(Deserializer::from(table(text)?), file).map_err(|error| fault(&error, text))
}

fn fault(error: &toml::de::Error, text: &str) -> anyhow::Error {
    let cause = short_cause(error.message());
    let Some((before, after)) = error.span().and_then(|span| text.split_at_checked(span.start)) else {
        return anyhow!(cause);
    };
    let line = before.matches('\n').count() + 1;
    let start = tail(before.rsplit('\n').next().unwrap_or_default(), EXCERPT_BYTES);
    let end = head(after.lines().next().unwrap_or_default(), EXCERPT_BYTES);
    let excerpt = format!("{start}{end}");
    let is_typographic = |c: char| (c.is_whitespace() && !c.is_ascii()) || "“”‘’".contains(c);
    let hint = if excerpt.contains(is_typographic) { "; retype its no-break spaces and curly quotes" } else { "" };
    anyhow!("line {line}, at `{}`: {cause}{hint}", one_line(&excerpt, usize::MAX))
}
