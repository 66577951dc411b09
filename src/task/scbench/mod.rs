//! SCBench problems: a sequence of checkpoints, each graded by pytest.

mod container;
mod grader;
mod requirements;
mod results;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_with::{Map, serde_as};

use self::grader::{ExpectedTests, PytestGrader};
use super::{Permissions, ReferenceSolution, Step, Task};
use crate::protocol::setting::{Network, Source};
use crate::sandbox::{Command, Spec, Variables};
use crate::util::{disk, lenient, yaml};
use crate::workspace::Bundle;

const DEFAULT_TEST_SECONDS: f64 = 30.0;
const DEPENDENCIES_INSTRUCTION: &str =
    "Work in the virtual environment `.venv`, and list each package that the program needs in `requirements.txt`.";
const WARM_UP: &str = "test -x .venv/bin/python || python -m venv .venv; \
    test -s requirements.txt && .venv/bin/python -m pip install -q -r requirements.txt";

#[serde_as]
#[derive(Deserialize)]
struct Config {
    name: String,
    entry_file: String,
    #[serde_as(as = "Map<_, _>")]
    checkpoints: Vec<(String, Option<Checkpoint>)>,
    timeout: Option<f64>,
    env: Option<Variables>,
    test_dependencies: Option<Vec<String>>,
    static_assets: Option<BTreeMap<String, Asset>>,
}

impl Config {
    fn parse(text: &str, file: &Path) -> Result<Self> {
        // Only a `Value` refuses a key that is given twice and takes `<<`, and only text keeps each value's line.
        let written = yaml::parse(text)?;
        let mut merged = written.clone();
        yaml::apply_merges(&mut merged)?;
        let text = if merged == written { text.to_owned() } else { yaml::rewrite(&merged)? };
        Ok(lenient::read_warning_of_typos(serde_norway::Deserializer::from_str(&text), file)?)
    }
}

#[derive(Clone, Default, Deserialize)]
struct Checkpoint {
    order: Option<i64>,
    timeout: Option<f64>,
    env: Option<Variables>,
    #[serde(default, deserialize_with = "yaml::optional_switch")]
    include_prior_tests: Option<bool>,
}

#[derive(Deserialize)]
struct Asset {
    path: PathBuf,
    save_path: Option<PathBuf>,
}

/// Pytest and the submission have separate virtual environments.
struct VirtualEnvs {
    pytest: PathBuf,
    submission: PathBuf,
}

/// What a problem's checkpoints share.
struct Problem<'a> {
    dir: &'a Path,
    config: Config,
    /// Sorted by their `order`.
    checkpoints: Vec<(String, Checkpoint)>,
    /// The static assets, at the paths where the Worker finds them.
    start: Bundle,
    asset_paths: Vec<PathBuf>,
    /// The tests, with the assets at the paths where the tests find them.
    tests: Bundle,
}

pub fn load(dir: &Path, _: &Permissions) -> Result<Task> {
    load_checkpoints(dir, None)
}

/// Loads every checkpoint, or only those `wanted`, each of which comes with the number of tests that it must have.
pub fn load_checkpoints(dir: &Path, wanted: Option<&[(&str, u32)]>) -> Result<Task> {
    let file = dir.join("config.yaml");
    let text = disk::read_text(&file)?;
    let load = || {
        let problem = Problem::read(dir, Config::parse(&text, &file)?)?;
        anyhow::Ok(Task {
            steps: problem.steps(wanted)?,
            id: problem.config.name,
            source: Source::Scbench,
            path: dir.to_owned(),
            setting: None,
            slice_of: None,
            upstream: Vec::new(),
            spec: Spec { workdir: "/workspace".into(), network: Network::Public, ..Spec::default() },
            needs_python: true,
            dependencies: None,
            why_not_on_host: None,
            start: problem.start,
            prelude: Vec::new(),
            keeps_system_state: false,
            config: text.clone(),
        })
    };
    load().with_context(|| format!("cannot load {}", file.display()))
}

fn ensure_inside(path: &Path) -> Result<()> {
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside && path.file_name().is_some(), "{path:?} must be a relative path inside the problem");
    Ok(())
}

impl<'a> Problem<'a> {
    fn read(dir: &'a Path, config: Config) -> Result<Self> {
        ensure!(!config.checkpoints.is_empty(), "`checkpoints` is empty; list at least one");
        ensure_inside(Path::new(&config.entry_file))?;
        let numbered = (1..).zip(config.checkpoints.iter().cloned());
        let mut ordered = BTreeMap::new();
        for (position, (name, checkpoint)) in numbered {
            ensure_inside(Path::new(&name))?;
            let checkpoint = checkpoint.unwrap_or_default();
            ordered.insert((checkpoint.order.unwrap_or(position), name), checkpoint);
        }
        let checkpoints = ordered.into_iter().map(|((_, name), checkpoint)| (name, checkpoint)).collect();
        let mut tests = Bundle::of_folder_within(&dir.join("tests"), dir)?;
        tests.retain(|path, _| !path.iter().any(|part| part == "__pycache__"));
        let mut start = Bundle::default();
        let mut asset_paths = Vec::new();
        for (name, asset) in config.static_assets.iter().flatten() {
            let save_path = asset.save_path.as_ref().unwrap_or(&asset.path);
            [Path::new(name), &asset.path, save_path].into_iter().try_for_each(ensure_inside)?;
            let save_path: PathBuf = save_path.components().filter(|part| *part != Component::CurDir).collect();
            start.add(&save_path, &dir.join(&asset.path), Some(dir))?;
            tests.add(&Path::new("assets").join(name), &dir.join(&asset.path), Some(dir))?;
            asset_paths.push(save_path);
        }
        Ok(Self { dir, config, checkpoints, start, asset_paths, tests })
    }

    fn steps(&self, wanted: Option<&[(&str, u32)]>) -> Result<Vec<Step>> {
        let Some(wanted) = wanted else {
            return (0..self.checkpoints.len()).map(|index| self.step(index, None)).collect();
        };
        let step = |entry @ &(name, tests): &(&str, u32)| {
            let index = self.checkpoints.iter().position(|(known, _)| known == name);
            let expected = ExpectedTests { tests, is_checked_early: wanted.last() == Some(entry) };
            self.step(index.with_context(|| format!("the problem has no {name}"))?, Some(expected))
        };
        wanted.iter().map(step).collect()
    }

    fn step(&self, index: usize, expected: Option<ExpectedTests>) -> Result<Step> {
        let name = &self.checkpoints[index].0;
        let folder = self.dir.join("solutions").join(name);
        let mut solved = self.start.clone();
        solved.overlay("", &Bundle::of_folder(&folder)?);
        let solved = folder.is_dir().then_some(solved);
        let mut step =
            Step::new(name, &self.instruction(name)?, Arc::new(self.grader(index, solved.clone(), expected)?));
        step.solution = solved.map(ReferenceSolution::Workspace);
        step.warm_up = Some(Command::new(WARM_UP, Duration::from_secs(600)));
        Ok(step)
    }

    fn instruction(&self, checkpoint: &str) -> Result<String> {
        let file = self.dir.join(format!("{checkpoint}.md"));
        let text = disk::read_text(&file)?;
        let comment = text.trim_start().strip_prefix("<!--").and_then(|rest| rest.split_once("-->"));
        let spec = comment.map_or(text.as_str(), |(_, rest)| rest).trim();
        ensure!(!spec.is_empty(), "{} is empty", file.display());
        let entry = format!("{}.py", self.config.entry_file);
        let spec = spec.replace("%%%ENTRYPOINT:entry_file%%%", &entry);
        Ok(format!(
            "{}\n\n{DEPENDENCIES_INSTRUCTION}",
            spec.replace("%%%ENTRYPOINT:entry_command%%%", &format!("python {entry}"))
        ))
    }

    fn grader(&self, index: usize, reference: Option<Bundle>, expected: Option<ExpectedTests>) -> Result<PytestGrader> {
        let (name, checkpoint) = &self.checkpoints[index];
        let test_file = |(name, _): &(String, Checkpoint)| format!("test_{name}.py");
        let own_file = test_file(&self.checkpoints[index]);
        ensure!(self.tests.files().any(|path| path == Path::new(&own_file)), "tests/{own_file} is missing");
        let earlier = if checkpoint.include_prior_tests.unwrap_or(true) { &self.checkpoints[..index] } else { &[] };
        let earlier_files: Vec<_> = earlier.iter().map(test_file).collect();
        let mut tests = self.tests.clone();
        tests.retain(|path, _| {
            let path = path.to_string_lossy();
            let is_test_file = path.starts_with("test_") && path.ends_with(".py") && !path.contains('/');
            !is_test_file || path == own_file || earlier_files.iter().any(|file| *file == path)
        });
        let test_seconds = checkpoint.timeout.or(self.config.timeout).unwrap_or(DEFAULT_TEST_SECONDS);
        ensure!((0.001..=86_400.0).contains(&test_seconds), "`timeout` must be above 0, and at most a day in seconds");
        let mut env = Variables::from([("SCBENCH_ASSETS_DIR".into(), format!("{}/assets", grader::TESTS))]);
        for asset in self.config.static_assets.iter().flat_map(BTreeMap::keys) {
            env.insert(format!("SCBENCH_ASSET_{}", asset.to_uppercase()), format!("{}/assets/{asset}", grader::TESTS));
        }
        env.extend([&self.config.env, &checkpoint.env].into_iter().flatten().flat_map(Clone::clone));
        Ok(PytestGrader {
            checkpoint: name.clone(),
            entry_file: format!("{}.py", self.config.entry_file),
            tests,
            earlier_files,
            dependencies: self.config.test_dependencies.clone().unwrap_or_default(),
            test_seconds: test_seconds.ceil() as u32,
            env,
            asset_paths: self.asset_paths.clone(),
            reference,
            expected,
        })
    }
}
