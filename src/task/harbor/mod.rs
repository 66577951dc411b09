//! Harbor tasks, with one step or several.

mod artifacts;
mod compose;
mod config;
mod environment;
mod mined;
mod network;
mod reward;
mod scripts;
mod separate;
mod values;
mod verifier;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::compose::ComposeUse;
use self::config::{EnvironmentMode, RewardStrategy, StepTable, TaskToml, VerifierTable};
use self::environment::defines_image;
use self::network::NetworkAccess;
pub use self::reward::JSON_REWARD_FILE;
use self::scripts::{has, top_scripts, with_unix_scripts};
use self::separate::SeparateVerifier;
use self::values::{ContainerUser, expand_variables, seconds_or};
pub use self::verifier::Verifier;
use super::{Grader, Permissions, ReferenceSolution, Step, Task};
use crate::protocol::setting::{Network, Source};
use crate::protocol::verdict::Verdict;
use crate::sandbox::{Command, Spec};
use crate::util::disk;
use crate::util::text::is_blank;
use crate::util::toml_file;
use crate::workspace::Bundle;

/// The name of a single-step task's step.
const ONLY_STEP: &str = "task";
const SETUP_TIMEOUT: Duration = Duration::from_secs(1800);

struct Loader<'a> {
    dir: &'a Path,
    config: &'a TaskToml,
    permissions: &'a Permissions,
    /// The sandbox as `[environment]` describes it, without the overrides of `[agent]` and `[verifier]`.
    spec: Spec,
    /// The network of a compose file, which overrides `task.toml`.
    forced_network: Option<Network>,
    grader: &'a dyn Fn(Verifier) -> Arc<dyn Grader>,
}

pub fn load(dir: &Path, permissions: &Permissions) -> Result<Task> {
    load_with(dir, permissions, ComposeUse::Whole, &|verifier| Arc::new(verifier))
}

/// Loads a task, with `grader` wrapping each verifier that shares the Worker's environment.
pub fn load_with(
    dir: &Path,
    permissions: &Permissions,
    compose_use: ComposeUse,
    grader: &dyn Fn(Verifier) -> Arc<dyn Grader>,
) -> Result<Task> {
    let file = dir.join("task.toml");
    let text = disk::read_text(&file)?;
    let config: TaskToml =
        toml_file::parse_warning_of_typos(&text, &file).with_context(|| format!("cannot read {}", file.display()))?;
    let load = || {
        let folder = dir.join("environment");
        let mut spec = config.environment.spec(&folder, permissions)?;
        let build_timeout = config.environment.build_timeout();
        let forced_network = compose::apply(&folder, compose_use, build_timeout, permissions, &mut spec)?;
        let task = Loader { dir, config: &config, permissions, spec, forced_network, grader }.task(text)?;
        mined::apply(config.metadata.as_ref(), &folder, task)
    };
    load().with_context(|| format!("cannot load {}", file.display()))
}

impl Loader<'_> {
    fn task(&self, mut text: String) -> Result<Task> {
        let config = self.config;
        let access = self.access(config.agent.access()?);
        config.refuse_unsupported(&access)?;
        let mut spec = access.applied_to(self.spec.clone());
        spec.container.user = config.agent.user.as_ref().map(ContainerUser::to_string);
        let folder = self.dir.join("environment");
        let mut start = Bundle::of_folder(&folder)?;
        if (spec.container.image.is_some() || spec.compose.is_some()) && defines_image(&folder) {
            let mut hasher = blake3::Hasher::new();
            std::mem::take(&mut start).hash_into(&mut hasher)?;
            text += &hasher.finalize().to_hex();
        }
        let mut steps = self.steps()?;
        if let (Some(first), Some(health)) = (steps.first_mut(), &config.environment.healthcheck) {
            first.health_checks.insert(0, health.into());
        }
        let folder_name = || self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let id = config.task.as_ref().map_or_else(folder_name, |task| task.name.clone());
        Ok(Task {
            id,
            source: Source::Harbor,
            path: self.dir.to_owned(),
            setting: None,
            slice_of: None,
            upstream: Vec::new(),
            why_not_on_host: why_not_on_host(&steps, &spec.workdir)?,
            spec,
            needs_python: false,
            dependencies: None,
            start,
            prelude: Vec::new(),
            steps,
            keeps_system_state: true,
            config: text,
        })
    }

    /// The network of the agent or of a verifier, where `own` is the setting in its own table.
    fn access(&self, own: Option<NetworkAccess>) -> NetworkAccess {
        self.forced_network.map(NetworkAccess::from).or(own).unwrap_or_else(|| NetworkAccess::of_spec(&self.spec))
    }

    fn steps(&self) -> Result<Vec<Step>> {
        if self.config.steps.is_empty() {
            return Ok(vec![self.step(None)?]);
        }
        let mut seen = BTreeSet::new();
        for StepTable { name, .. } in &self.config.steps {
            let is_plain = Path::new(name).file_name().is_some_and(|last| last == name.as_str());
            ensure!(
                is_plain && !name.contains(char::is_control),
                "the step name {name:?} is not a folder's name; name the step as its folder under steps/ is named"
            );
            ensure!(seen.insert(name.to_lowercase()), "two steps are named {name:?}; rename one");
        }
        self.config.steps.iter().map(|step| self.step(Some(step))).collect()
    }

    fn step(&self, own: Option<&StepTable>) -> Result<Step> {
        let name = own.map_or(ONLY_STEP, |own| &own.name);
        let dir = own.map_or(self.dir.to_owned(), |_| self.dir.join("steps").join(name));
        let instruction_file = dir.join("instruction.md");
        let instruction = without_canary(&disk::read_text(&instruction_file)?);
        ensure!(!is_blank(&instruction), "{} is empty; write the task's instruction in it", instruction_file.display());

        let mut tests = scripts::load(&self.dir.join("tests"), self.dir)?;
        tests.overlay("", &scripts::load(&dir.join("tests"), self.dir)?);
        let verifiers = own.iter().map(|own| &own.verifier).chain([&self.config.verifier]);
        let is_in_image =
            verifiers.filter_map(|verifier| verifier.environment.as_ref()).any(|own| own.docker_image.is_some());
        let script = dir.join("tests/test.sh");
        let cause = if script.exists() { "is named by a .harborignore" } else { "is missing" };
        ensure!(has(&tests, "test.sh") || is_in_image, "{} {cause}", script.display());

        let mut step = Step::new(name, &instruction, self.grader(own, &dir, tests)?);
        for folder in [self.dir, &dir] {
            step.test_ignore_file.overlay("", &scripts::ignore_file(&folder.join("tests"), self.dir)?);
        }
        step.solution = self.solution(&dir)?;
        let agent_timeout = own.and_then(|own| own.agent.timeout_sec).or(self.config.agent.timeout_sec);
        step.agent_timeout = agent_timeout.map(|seconds| seconds.0).filter(|timeout| !timeout.is_zero());
        if let Some(own) = own {
            step.last_step_decides = self.config.multi_step_reward_strategy == RewardStrategy::Final;
            step.files = with_unix_scripts(Bundle::of_folder_within(&dir.join("workdir"), self.dir)?, &["setup.sh"])?;
            let setup = Command { keeps_leftovers: true, ..Command::new("bash setup.sh", SETUP_TIMEOUT) };
            step.setup = has(&step.files, "setup.sh").then_some(setup);
            step.health_checks.extend(own.healthcheck.as_ref().map(Into::into));
            step.min_reward = own.min_reward.clone().map(Into::into).unwrap_or_default();
        }
        Ok(step)
    }

    fn grader(&self, step: Option<&StepTable>, step_dir: &Path, tests: Bundle) -> Result<Arc<dyn Grader>> {
        let shared = &self.config.verifier;
        let own = step.map_or(&self.config.verifier, |step| &step.verifier);
        let mut env = expand_variables(&shared.env, self.permissions)?;
        env.extend(expand_variables(&own.env, self.permissions)?);
        let access = own.access()?.or(shared.access()?);
        let mut verifier = Verifier {
            tests,
            env,
            access: self.access(access.clone()),
            timeout: seconds_or(own.timeout_sec, 600),
            user: own.user.as_ref().or(shared.user.as_ref()).map(ContainerUser::to_string),
            health: self.config.environment.healthcheck.as_ref().map(Into::into),
            max_output_bytes: 4 * Verdict::MAX_OUTPUT_BYTES,
            reward_key: self.permissions.reward_key.clone(),
        };
        let implied = |verifier: &VerifierTable| verifier.environment.as_ref().map(|_| EnvironmentMode::Separate);
        let stated = [own, shared].into_iter().find_map(|verifier| verifier.environment_mode.or(implied(verifier)));
        if stated != Some(EnvironmentMode::Separate) {
            return Ok((self.grader)(verifier));
        }

        let folders = [step_dir, self.dir].map(|dir| dir.join("tests"));
        let context = folders.iter().find(|folder| folder.join("Dockerfile").exists());
        let own_spec = match (own.environment.as_ref().or(shared.environment.as_ref()), context) {
            (Some(environment), _) => {
                let spec = environment.spec(context.unwrap_or(&folders[0]), self.permissions)?;
                verifier.access = access.unwrap_or_else(|| NetworkAccess::of_spec(&spec));
                verifier.health = environment.healthcheck.as_ref().map(Into::into);
                Some(spec)
            }
            (None, Some(context)) => {
                let mut spec = self.spec.clone();
                spec.container.image = Some(self.config.environment.image_built_from(context));
                verifier.health = None;
                Some(spec)
            }
            (None, None) => None,
        };
        let collect = shared.collect.iter().chain(step.iter().flat_map(|step| &step.verifier.collect));
        let artifacts = self.config.artifacts.iter().chain(step.iter().flat_map(|step| &step.artifacts));
        let separate = SeparateVerifier::new(verifier, own_spec, collect.cloned().collect(), artifacts.cloned())?;
        Ok(Arc::new(separate.beside_compose(self.spec.compose.is_some())))
    }

    fn solution(&self, step_dir: &Path) -> Result<Option<ReferenceSolution>> {
        let folders = [step_dir, self.dir].map(|dir| dir.join("solution"));
        let Some(folder) = folders.iter().find(|folder| folder.join("solve.sh").exists()) else { return Ok(None) };
        let env = expand_variables(&self.config.solution.env, self.permissions)?;
        let files = scripts::load(folder, self.dir)?;
        ensure!(
            has(&files, "solve.sh"),
            "a .harborignore names {}, which the solution needs; remove that rule",
            folder.join("solve.sh").display()
        );
        Ok(Some(ReferenceSolution::Script { files, env }))
    }
}

/// The instruction without the canary comment with which benchmarks mark their files for crawlers.
fn without_canary(text: &str) -> String {
    let is_canary = |line: &str| {
        let is_comment = line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->"));
        is_comment && line.to_lowercase().contains("canary")
    };
    text.split_inclusive('\n').skip_while(|line| is_blank(line) || is_canary(line.trim())).collect()
}

/// With no sandbox, a script that names a container's path would reach that path on this machine.
fn why_not_on_host(steps: &[Step], workdir: &str) -> Result<Option<String>> {
    let places = ["/app", "/tests", "/logs", "/solution", workdir];
    for step in steps {
        for files in
            [&step.files, step.grader.tests()].into_iter().chain(step.solution.as_ref().map(ReferenceSolution::files))
        {
            for name in top_scripts(files) {
                let text = files.text(name, disk::MAX_TEXT_BYTES)?.unwrap_or_default();
                if let Some(place) = places.iter().find(|place| uses_path(&text, place)) {
                    return Ok(Some(format!("its {name} uses the path {place}")));
                }
            }
        }
    }
    Ok(None)
}

/// Whether a word of the script, outside its comments, starts with this absolute path.
fn uses_path(script: &str, path: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let starts_word = |letter: char| letter.is_whitespace() || "\"'=(<>".contains(letter);
    script.lines().filter_map(|line| line.split('#').next()).any(|code| {
        code.match_indices(path).any(|(at, _)| {
            let (before, after) = (&code[..at], &code[at + path.len()..]);
            before.chars().next_back().is_none_or(starts_word)
                && path.ends_with(is_in_name) != after.starts_with(is_in_name)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::uses_path;

    #[test]
    fn a_path_counts_only_at_the_start_of_a_word_and_outside_comments() {
        for script in ["/app/run", "true # a\ncd /app\r\n", "A=/app", "cat </app/é # b", "ls ./app '/app'"] {
            assert!(uses_path(script, "/app"), "{script}");
        }
        for script in ["# cd /app", "ls ./app", "cd /apple /app_1 /appé", "cd ${ROOT:-/app}"] {
            assert!(!uses_path(script, "/app"), "{script}");
        }
        assert!(uses_path("cat /etc/hosts", "/") && !uses_path("expr 4 / 2", "/"));
    }
}
