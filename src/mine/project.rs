//! Tells a change's language, and joins that with the user's own commands.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::cargo::Cargo;
use super::change::Changeset;
use super::funnel::{Dropped, Reason};
use super::go::Go;
use super::language::{Language, ProjectSetup, TestFramework};
use super::paths::{Kind, has_extension, kind_of};
use super::python::{self, Pytest};
use crate::task::toolchain::Tool;

/// `--setup` and `--test`.
#[derive(Clone, Debug, Default)]
pub struct Commands {
    pub setup: Option<String>,
    pub test: Option<String>,
}

#[derive(Clone)]
pub struct Project {
    pub language: &'static dyn Language,
    pub commands: Commands,
}

/// Any language, for which the user's commands do everything.
struct Other;

impl Language for Other {
    fn runner(&self) -> TestFramework {
        TestFramework::Command
    }

    fn test_command(&self, _arguments: &[String]) -> String {
        String::new()
    }

    fn setups(&self, _change: &Changeset, _has_own_setup: bool) -> Result<Vec<ProjectSetup>> {
        Ok(vec![ProjectSetup::default()])
    }
}

impl Project {
    /// A repository may have several languages, and then the changed tests decide.
    pub fn of(change: &Changeset, commands: &Commands) -> Result<Self, Dropped> {
        let tree = &change.end;
        let wants_pytest =
            commands.test.as_ref().map_or(inner_project(change).is_none(), |test| test.contains("pytest"));
        let is_python = python::has_manifest(tree) || wants_pytest;
        let known: [(&'static dyn Language, _, _); 3] =
            [(&Cargo, "rs", tree.has("Cargo.toml")), (&Go, "go", tree.has("go.mod")), (&Pytest, "py", is_python)];
        let found = [&change.tests, &change.code].into_iter().find_map(|edits| {
            let is_edited = |extension| edits.iter().any(|edit| has_extension(&edit.path, extension));
            known.iter().find(|(_, extension, is_set_up)| *is_set_up && is_edited(extension))
        });
        let language = match found {
            Some((language, ..)) => *language,
            None if commands.test.is_some() => &Other,
            None => return Err(Reason::NoProject.because(why_unknown(change))),
        };
        Ok(Self { language, commands: commands.clone() })
    }

    pub fn runner(&self) -> TestFramework {
        if self.commands.test.is_some() { TestFramework::Command } else { self.language.runner() }
    }

    /// For a Worker, who has no `$JUNIT_XML`.
    pub fn test_command(&self, arguments: &[String]) -> String {
        match &self.commands.test {
            Some(test) => test.replace("${JUNIT_XML}", "$JUNIT_XML").replace("$JUNIT_XML", "/tmp/junit.xml"),
            None => self.language.test_command(arguments),
        }
    }

    /// Those that the commands name.
    fn tools(&self) -> BTreeSet<Tool> {
        let commands = self.commands.setup.iter().chain(&self.commands.test);
        let words = commands.flat_map(|command| command.split(|c: char| !c.is_alphanumeric() && !"-_./".contains(c)));
        // The grader's Python is always there, and as a tool it would lose its packages.
        let named = words.filter_map(|word| word.parse::<Tool>().ok());
        let mut tools: BTreeSet<_> = named.filter(|tool| !tool.is_python()).collect();
        if [Tool::Npm, Tool::Npx, Tool::Pnpm, Tool::Yarn].iter().any(|tool| tools.contains(tool)) {
            tools.insert(Tool::Node);
        }
        tools
    }

    /// The ways to try, in order.
    pub fn setups(&self, change: &Changeset) -> Result<Vec<ProjectSetup>> {
        let mut setups = self.language.setups(change, self.commands.setup.is_some())?;
        for setup in &mut setups {
            setup.tools = Vec::from_iter(&self.tools() | &setup.tools.iter().copied().collect());
            setup.recipe.add_text("install.sh", include_str!("scripts/install.sh"), false);
            if let Some(test) = &self.commands.test {
                setup.arguments = vec![test.clone()];
            }
        }
        let Some(command) = &self.commands.setup else { return Ok(setups) };
        // With the manifests alone, commits can share what the command makes. If it needs more, it gets the start,
        // and never the changed code: what it builds is in the Worker's reach.
        let manifests = change.end.bundle_of(|path| kind_of(path) == Kind::Manifest);
        let mut whole = change.start.bundle();
        whole.overlay("", &manifests);
        let mut with_command = Vec::new();
        for files in [manifests, whole] {
            for mut setup in setups.iter().cloned() {
                setup.recipe.add_text("setup.sh", command, false);
                setup.recipe.overlay("project", &files);
                with_command.push(setup);
            }
        }
        Ok(with_command)
    }
}

/// The folder of a monorepo that holds the changed code and a manifest.
fn inner_project(change: &Changeset) -> Option<&Path> {
    let has_manifest = |folder: &&Path| {
        let names = ["Cargo.toml", "go.mod", "pyproject.toml", "setup.py"];
        !folder.as_os_str().is_empty() && names.iter().any(|name| change.end.files.contains_key(&folder.join(name)))
    };
    change.code.iter().flat_map(|edit| edit.path.ancestors().skip(1)).find(has_manifest)
}

fn why_unknown(change: &Changeset) -> String {
    match inner_project(change) {
        Some(folder) => format!("its project is in {}; name that folder as the repository", folder.display()),
        None => "it changes no Python, Cargo or Go project; pass --test, and --setup if that needs packages".into(),
    }
}
