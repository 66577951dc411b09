//! `--plan FILE`: our TOML, or one of the two JSON panel plans of LoopArena's authors.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::authors_plan::from_authors;
use super::file::{FileEntry, LayerReader, entries};
use super::layer::{Layer, command_of};
use super::method::MethodOptions;
use super::methods::{self, NamedOptions, WantedMethod};
use super::panel::PanelOptions;
use crate::util::number::Number;
use crate::util::{disk, toml_file};

pub(super) const FORMAT: i64 = 1;
const MAX_METHODS: usize = 1000;
const MAX_NAME_CHARS: usize = 80;

#[derive(Default)]
pub struct PlanFile {
    pub path: PathBuf,
    top: Layer,
    methods: Vec<(String, Layer)>,
}

/// All that a command says about a panel. Each layer wins over those before it: the top of the plan file, the flags,
/// and for one method its own table.
pub struct PanelConfig {
    pub options: PanelOptions,
    named: Vec<NamedOptions>,
}

impl PlanFile {
    /// Paths in the file are relative to it.
    pub fn read(file: &Path) -> Result<Self> {
        let text = disk::read_text(file)?;
        let absolute = std::path::absolute(file)?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let read = match text.trim_start().starts_with('{') {
            true => from_authors(&text, folder).map(|top| Self { top, ..Self::default() }),
            false => Self::from_toml(&text, folder),
        };
        let plan = read.with_context(|| format!("cannot read the plan {}", file.display()))?;
        Ok(Self { path: file.to_owned(), ..plan })
    }

    fn from_toml(text: &str, folder: &Path) -> Result<Self> {
        let document = toml_file::table(text)?;
        let entries = entries(document.get_ref(), text);
        // First, since a later format may have any keys.
        for format in entries.iter().filter(|entry| entry.key() == "format") {
            ensure!(
                format.number()? == Number::Whole(FORMAT.into()),
                "its `format` is not {FORMAT}; upgrade looparena"
            );
        }
        let mut top = LayerReader::new(command_of::<PanelOptions>(), folder);
        let mut methods = Vec::new();
        for entry in &entries {
            match entry.key().as_str() {
                "format" => {}
                "execution" => entry.table()?.iter().try_for_each(|entry| top.add(entry))?,
                "methods" => methods.extend(read_methods(entry, folder)?),
                _ => top.add(entry)?,
            }
        }
        Ok(Self { path: PathBuf::new(), top: top.finish(), methods })
    }

    /// The same file, with defaults for what it does not say, and with options that win over each method's own.
    pub(super) fn between(&self, base: &Layer, overriding: &Layer) -> Self {
        let methods = self.methods.iter().map(|(name, own)| (name.clone(), overriding.over(own))).collect();
        Self { path: self.path.clone(), top: self.top.over(base), methods }
    }

    pub fn under(&self, flags: &Layer) -> Result<PanelConfig> {
        let mut base = self.top.clone();
        if flags.has("repeats") {
            base.remove("repeat_ids");
        }
        let top = flags.over(&base);
        let named = |(name, own): &(String, Layer)| {
            Ok(NamedOptions { name: name.clone(), own: own.parse()?, merged: own.over(&top).parse()? })
        };
        Ok(PanelConfig { options: top.parse()?, named: self.methods.iter().map(named).collect::<Result<_>>()? })
    }
}

fn read_methods(table: &FileEntry<'_>, folder: &Path) -> Result<Vec<(String, Layer)>> {
    let tables = table.table().context("write each method as [methods.NAME]")?;
    ensure!(
        tables.len() <= MAX_METHODS,
        "it has {} methods, and the limit is {MAX_METHODS}; split it into several plans",
        tables.len()
    );
    let mut methods = Vec::<(String, _)>::new();
    for method in tables {
        let name = method.name.trim();
        ensure!(
            !name.is_empty() && !name.contains(char::is_control) && name.chars().count() <= MAX_NAME_CHARS,
            "{}: a method's name is one line of 1 to {MAX_NAME_CHARS} characters",
            method.place()
        );
        let is_new = methods.iter().all(|(known, _)| known.to_lowercase() != name.to_lowercase());
        ensure!(is_new, "{} is another method's name, but for its letter case or spaces; rename one", method.place());
        let mut reader = LayerReader::new(command_of::<MethodOptions>(), folder);
        let entries = method.table().context("write each method as [methods.NAME]")?;
        entries.iter().try_for_each(|entry| reader.add(entry)).with_context(|| format!("the method `{name}`"))?;
        methods.push((name.to_owned(), reader.finish()));
    }
    Ok(methods)
}

impl From<PanelOptions> for PanelConfig {
    fn from(options: PanelOptions) -> Self {
        Self { options, named: Vec::new() }
    }
}

impl PanelConfig {
    /// Refuses what the types let through. It reads no file.
    pub fn check(&self) -> Result<()> {
        let options = &self.options;
        ensure!(
            !options.tasks.is_empty(),
            "there is nothing to run; name at least one TASK, which is a task or a folder of tasks, such as `looparena mine` writes"
        );
        methods::choices(&options.method, &self.named)?;
        options.execution.check()
    }

    pub fn methods(&self) -> Result<Vec<WantedMethod>> {
        methods::wanted(&self.options.method, &methods::choices(&self.options.method, &self.named)?)
    }

    /// Whether it names a method or a Controller, so that no `none` is implied.
    pub fn names_a_method(&self) -> bool {
        !self.named.is_empty() || !self.options.method.controllers.is_empty()
    }

    /// Those at the top, and those of each named method with its name.
    pub fn method_options(&self) -> impl Iterator<Item = (Option<&str>, &MethodOptions)> {
        [(None, &self.options.method)].into_iter().chain(self.named.iter().map(|it| (Some(&*it.name), &it.own)))
    }
}
