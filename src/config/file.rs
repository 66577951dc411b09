//! Reads a TOML table as a layer of options. A key is an option's field, or its flag, and takes what the flag takes.

use std::any::TypeId;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Command};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::layer::{Layer, SET_OPTION};
use super::loop_options::TEAM_OPTION;
use crate::util::lenient;
use crate::util::number::Number;
use crate::util::period::{Period, Wait};
use crate::util::text::{one_line, short_cause};

/// What a file may write as an option's value.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Switch,
    Integer,
    Number,
    /// Seconds, or text such as `90m`.
    Time,
    /// It is relative to the file.
    Path,
    Text,
}

impl ValueKind {
    pub fn of(option: &Arg) -> Self {
        let is = |types: &[TypeId]| types.iter().any(|known| option.get_value_parser().type_id() == *known);
        match () {
            () if !option.get_action().takes_values() => Self::Switch,
            () if is(&[TypeId::of::<NonZeroU32>(), TypeId::of::<u32>(), TypeId::of::<u64>()]) => Self::Integer,
            () if is(&[TypeId::of::<f64>()]) => Self::Number,
            () if is(&[TypeId::of::<Period>(), TypeId::of::<Wait>()]) => Self::Time,
            () if is(&[TypeId::of::<PathBuf>()]) => Self::Path,
            () => Self::Text,
        }
    }
}

pub fn is_repeatable(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// The keys that mean this option: its field's name, and its flag's.
pub fn keys_of(option: &Arg) -> Vec<String> {
    let mut keys = vec![option.get_id().to_string()];
    keys.extend(option.get_long().map(|flag| flag.replace('-', "_")));
    keys.dedup();
    keys
}

/// One key of a table, with its value.
pub struct FileEntry<'a> {
    /// As it is written.
    pub name: &'a str,
    line: usize,
    value: &'a Spanned<DeValue<'a>>,
    text: &'a str,
}

/// In the order of the file, whose `text` it is.
pub fn entries<'a>(table: &'a DeTable<'a>, text: &'a str) -> Vec<FileEntry<'a>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let mut counted = (0, 1);
    let entry = |(key, value): (&'a Spanned<_>, _)| {
        let (start, line) = counted;
        counted = (key.span().start, line + text[start..key.span().start].matches('\n').count());
        FileEntry { name: AsRef::<str>::as_ref(key.get_ref()), line: counted.1, value, text }
    };
    pairs.into_iter().map(entry).collect()
}

impl<'a> FileEntry<'a> {
    /// In lower case, with underscores for hyphens.
    pub fn key(&self) -> String {
        self.name.to_lowercase().replace('-', "_")
    }

    pub fn place(&self) -> String {
        format!("line {}: `{}`", self.line, one_line(self.name, 80))
    }

    pub fn value(&self) -> Result<toml::Value> {
        toml::Value::deserialize(self.value.clone().into_deserializer()).with_context(|| self.place())
    }

    pub fn number(&self) -> Result<Number> {
        number_of(&self.value()?).with_context(|| self.place())
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn table(&self) -> Result<Vec<Self>> {
        let table = self.value.get_ref().as_table().with_context(|| format!("{} must be a table", self.place()))?;
        Ok(entries(table, self.text))
    }
}

/// Gathers the entries of one table, or of several that make one layer.
pub struct LayerReader<'a> {
    command: Command,
    folder: &'a Path,
    layer: Layer,
    /// From `[sampling.ROLE]`. They come before the values of `set`.
    sampling: Layer,
}

impl<'a> LayerReader<'a> {
    /// Takes the options of `command`. Paths are relative to `folder`.
    pub fn new(command: Command, folder: &'a Path) -> Self {
        Self { command, folder, layer: Layer::default(), sampling: Layer::default() }
    }

    pub fn option_for(&self, entry: &FileEntry<'_>) -> Option<&Arg> {
        self.command.get_arguments().find(|option| keys_of(option).contains(&entry.key()))
    }

    pub fn add(&mut self, entry: &FileEntry<'_>) -> Result<()> {
        if entry.key() == "sampling" {
            return self.add_sampling(entry);
        }
        let Some(option) = self.option_for(entry).cloned() else {
            let known: Vec<_> = self.command.get_arguments().map(|option| option.get_id().as_str()).collect();
            let hint = lenient::nearest(entry.name, known.iter().copied()).map(|key| format!("did you mean `{key}`?"));
            let hint = hint.unwrap_or_else(|| format!("these are: {}", known.join(", ")));
            bail!("{} is not a key that can stand here; {hint}", entry.place());
        };
        let id = option.get_id().as_str();
        ensure!(!self.layer.has(id), "{} is given twice, in two spellings; keep one", entry.place());
        let values = match entry.value()? {
            toml::Value::Array(values) if is_repeatable(&option) => values,
            toml::Value::Table(team) if id == TEAM_OPTION => {
                let named = |(name, worker): (String, toml::Value)| match worker {
                    toml::Value::String(worker) => Ok(format!("{name}={worker}").into()),
                    _ => bail!("{}: write each member as `NAME = \"provider/model\"`", entry.place()),
                };
                team.into_iter().map(named).collect::<Result<_>>()?
            }
            value => vec![value],
        };
        let texts: Result<Vec<_>> = values.iter().map(|value| self.text_of(value, ValueKind::of(&option))).collect();
        let layer = texts.and_then(|texts| self.checked(id, texts)).with_context(|| entry.place())?;
        self.layer = layer.over(&self.layer);
        Ok(())
    }

    fn checked(&mut self, option: &str, values: Vec<OsString>) -> Result<Layer> {
        let layer = Layer::of(option, values);
        layer.matches(&mut self.command).map(|_| layer).map_err(|error| anyhow!(short_cause(&error.to_string())))
    }

    fn text_of(&self, value: &toml::Value, kind: ValueKind) -> Result<OsString> {
        use ValueKind::{Integer, Number, Path, Switch, Text, Time};
        Ok(match (value, kind) {
            (toml::Value::Boolean(is_on), Switch) => is_on.to_string().into(),
            (_, Integer) => number_of(value)?.whole().map_err(anyhow::Error::msg)?.to_string().into(),
            (_, Number) | (toml::Value::Integer(_) | toml::Value::Float(_), Time) => {
                f64::from(number_of(value)?).to_string().into()
            }
            (toml::Value::String(path), Path) => resolve(path.as_ref(), self.folder).into(),
            (toml::Value::String(text), Text) => text.into(),
            (toml::Value::String(text), Time) => text.trim().into(),
            (_, Switch) => bail!("expected true or false, with no quotes"),
            (_, Time | Path | Text) => bail!("expected text in quotes, and found {}", with_article(value)),
        })
    }

    /// `[sampling.ROLE]` is another way to write `set`.
    fn add_sampling(&mut self, sampling: &FileEntry<'_>) -> Result<()> {
        for role in sampling.table()? {
            for setting in role.table()? {
                let name = format!("{}.{}", role.key(), setting.key());
                let fields = match setting.is_table() {
                    true => {
                        setting.table()?.into_iter().map(|field| (format!("{name}.{}", field.name), field)).collect()
                    }
                    false => vec![(name, setting)],
                };
                for (name, field) in fields {
                    let assignment = match field.value()? {
                        toml::Value::String(text) if name.contains(".header.") => format!("{name}={text}"),
                        toml::Value::Float(_) => format!("{name}={:?}", f64::from(field.number()?)),
                        value => format!("{name}={}", serde_json::to_string(&value)?),
                    };
                    let layer = self.checked(SET_OPTION, vec![assignment.into()]).with_context(|| field.place())?;
                    self.sampling = layer.over(&self.sampling);
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Layer {
        self.layer.over(&self.sampling)
    }
}

fn number_of(value: &toml::Value) -> Result<Number> {
    let number = match value {
        toml::Value::Integer(number) => Ok(Number::Whole((*number).into())),
        toml::Value::Float(number) => Number::of(*number),
        toml::Value::String(text) => Number::parse(text),
        other => bail!("expected one number, and found {}", with_article(other)),
    };
    number.map_err(anyhow::Error::msg)
}

fn with_article(value: &toml::Value) -> String {
    let kind = value.type_str();
    format!("{} {kind}", if kind.starts_with(['a', 'i']) { "an" } else { "a" })
}

pub fn resolve(path: &Path, folder: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}
