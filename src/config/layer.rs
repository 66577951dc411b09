//! The options that one source gives: the flags, a file, or a table in a file. Layers are merged before they are
//! parsed, so that what a layer leaves unsaid is never mistaken for a default.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::num::ParseIntError;

use anyhow::{Result, anyhow};
use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use crate::util::number::out_of_range;

/// The one option whose values add up across layers, since each of its values sets something else.
pub(super) const SET_OPTION: &str = "set";

/// The values of each option, as text, by the name of its field.
#[derive(Clone, Debug, Default)]
pub struct Layer(BTreeMap<String, Vec<OsString>>);

/// A command that has the options of the group `T`, and no others.
pub(super) fn command_of<T: Args>() -> Command {
    T::augment_args(Command::new("looparena").no_binary_name(true).disable_help_flag(true))
}

impl Layer {
    /// A layer that says this alone. An empty list is said too, so it replaces the list of a layer below.
    pub(super) fn of(option: &str, values: Vec<OsString>) -> Self {
        Self([(option.to_owned(), values)].into())
    }

    /// With no values, the option stays unsaid.
    pub fn set(&mut self, option: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        let values: Vec<_> = values.into_iter().map(|value| value.as_ref().to_owned()).collect();
        if !values.is_empty() {
            self.0.insert(option.to_owned(), values);
        }
    }

    pub fn values(&self, option: &str) -> &[OsString] {
        self.0.get(option).map_or(&[], Vec::as_slice)
    }

    pub fn remove(&mut self, option: &str) {
        self.0.remove(option);
    }

    pub fn has(&self, option: &str) -> bool {
        self.0.contains_key(option)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// This layer, and for what it does not say, `base`.
    pub fn over(&self, base: &Self) -> Self {
        let mut merged = Self(base.0.clone().into_iter().chain(self.0.clone()).collect());
        merged.set(SET_OPTION, base.values(SET_OPTION).iter().chain(self.values(SET_OPTION)));
        merged
    }

    /// Its options that belong to the group `T`.
    pub fn parse<T: Args>(&self) -> Result<T> {
        Ok(T::from_arg_matches(&self.matches(&mut command_of::<T>())?)?)
    }

    pub(super) fn matches(&self, command: &mut Command) -> Result<ArgMatches> {
        let mut flags = Vec::new();
        let mut positionals = vec![OsString::from("--")];
        for option in command.get_arguments() {
            let values = self.values(option.get_id().as_str()).iter();
            let Some(flag) = option.get_long().map(|name| OsString::from(format!("--{name}"))) else {
                positionals.extend(values.cloned());
                continue;
            };
            match option.get_action().takes_values() {
                true => flags.extend(values.map(|value| [&*flag, value].join("=".as_ref()))),
                false => flags.extend(values.filter(|value| *value == "true").map(|_| flag.clone())),
            }
        }
        command.try_get_matches_from_mut(flags.into_iter().chain(positionals)).map_err(|error| anyhow!(cause(&error)))
    }
}

/// Without the flag's name and usage, which a file's author did not write.
fn cause(error: &clap::Error) -> String {
    match (std::error::Error::source(error), error.get(ContextKind::InvalidValue), error.get(ContextKind::ValidValue)) {
        (Some(cause), value, _) => match value.and_then(|value| value.to_string().parse().ok()) {
            Some(number) if cause.is::<ParseIntError>() => out_of_range(number),
            _ => cause.to_string(),
        },
        (None, Some(value), Some(ContextValue::Strings(known))) if !known.is_empty() => {
            format!("unknown value {:?}, expected one of {}", value.to_string(), known.join(", "))
        }
        (None, Some(_), _) => "it is blank".into(),
        _ => error.kind().to_string(),
    }
}

/// The flags of the group `T` that the command line has, for a command that lays them over a file.
pub struct Given<T> {
    pub layer: Layer,
    group: PhantomData<T>,
}

impl<T: Args> FromArgMatches for Given<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut layer = Layer::default();
        for option in command_of::<T>().get_arguments().map(Arg::get_id).map(clap::Id::as_str) {
            if matches.value_source(option) == Some(ValueSource::CommandLine) {
                layer.set(option, matches.get_raw(option).into_iter().flatten());
            }
        }
        Ok(Self { layer, group: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.layer = Self::from_arg_matches(matches)?.layer.over(&self.layer);
        Ok(())
    }
}

impl<T: Args> Args for Given<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
