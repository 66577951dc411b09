//! The summaries that a drive prints at its start and at its end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::branch::BranchState;
use super::spec::DriveSpec;
use crate::episode::Suspension;
use crate::journal::{Episode, Folder};
use crate::panel::{self, Grants};
use crate::plan::{Method, Plan};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::message::Role;
use crate::protocol::money::dollars;
use crate::protocol::setting::{Isolation, Network, SandboxKind};
use crate::util::git::Git;
use crate::util::text::{counted, one_line, shell_word};

const MAX_LISTED: usize = 20;
const MAX_OUTPUT_LINES: usize = 15;
const TEST_WORDS: [&str; 9] =
    ["test", "tests", "testing", "testdata", "spec", "specs", "conftest", "fixtures", "snapshots"];
/// Files that say what a check runs.
const CHECK_FILES: &str = "makefile justfile tox.ini pytest.ini noxfile.py setup.cfg pyproject.toml package.json \
    looparena.toml .cargo .github .ci";
/// Rust keeps its tests beside the code.
const INLINE_TESTS: &str = r"-G#\[(.*test|ignore|should_panic)|assert(_eq|_ne)?!";

#[derive(Default)]
struct Rows(String);

impl Rows {
    fn row(&mut self, name: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, line) in lines.into_iter().enumerate() {
            self.0 += &format!("{:<9} {}\n", if index == 0 { name } else { "" }, line.as_ref());
        }
    }

    fn list(&mut self, name: &str, heading: &str, items: Vec<String>) {
        let more = items.len().checked_sub(MAX_LISTED + 1).map(|more| format!("and {} more", more + 1));
        if !items.is_empty() {
            let shown =
                items.into_iter().take(MAX_LISTED).chain(more).map(|item| format!("  {}", one_line(&item, 300)));
            self.row(name, [heading.to_owned()].into_iter().chain(shown));
        }
    }
}

pub fn introduction(
    folder: &Folder,
    plan: &Plan,
    method: &Method,
    spec: &DriveSpec,
    branch: &str,
    isolation: &Isolation,
) -> String {
    let mut rows = Rows::default();
    rows.row("Goal", [one_line(&spec.goal, 200)]);
    let none = spec
        .checks
        .is_empty()
        .then(|| "none, so the Controller's stop is taken on trust; give one with --check".into());
    rows.row("Checks", spec.checks.iter().map(|check| one_line(check, 200)).chain(none));
    let reporter = method.model(Role::Reporter).map_or(String::new(), |reporter| format!(", Reporter {reporter}"));
    let label = if method.is_simulated() { " (sim/ models are simulated)" } else { "" };
    rows.row("Roles", [format!("Worker {}{reporter}, Controller {}{label}", method.worker, method.controller)]);
    rows.row("Calls", panel::endpoints(plan));
    rows.row("Allows", Grants::of_commands_and_sandboxes(plan).lines());
    let cap = match (plan.execution.max_cost, method.worker.agent()) {
        (None, _) => "no cap on cost".into(),
        (Some(cap), None) => dollars(cap),
        (Some(cap), Some(_)) => {
            format!("{} for the Reporter and the Controller only (the agent's cost is unknown)", dollars(cap))
        }
    };
    let cycles = counted(method.limits.max_cycles as usize, "cycle");
    let turns = method.limits.max_turns as usize;
    let idle = counted(spec.max_idle_cycles as usize, "cycle");
    rows.row(
        "Limits",
        [format!("{}, {cycles}, {}, {idle} with no change, {cap}", spec.max_time, counted(turns, "Worker turn"))],
    );
    let sandbox = match isolation.sandbox {
        SandboxKind::Bwrap => "bubblewrap".into(),
        SandboxKind::Docker => format!("Docker, {}", plan.conditions.image.as_deref().unwrap_or_default()),
        SandboxKind::Host => "none (the Worker can read and change all that you can)".into(),
    };
    let network = match isolation.network {
        Network::None => "no network",
        Network::Public => "the internet",
        Network::Allowlist => "the allowed hosts",
        Network::Host => "this machine's network",
    };
    rows.row("Sandbox", [format!("{sandbox}, with {network}")]);
    rows.row("Branch", [branch]);
    rows.row("Folder", [folder.path().display().to_string()]);
    rows.0
}

pub struct DriveSummary<'a> {
    pub folder: &'a Folder,
    pub method: &'a Method,
    pub spec: &'a DriveSpec,
    pub state: &'a BranchState,
    pub episode: Option<&'a Episode>,
    pub suspension: Option<&'a Suspension>,
    pub money: String,
}

impl DriveSummary<'_> {
    pub fn render(&self) -> Result<String> {
        let mut rows = Rows::default();
        let git = Git::at(&self.spec.repository);
        let start = &self.spec.start.commit;
        let BranchState { name, tip, left_out, .. } = self.state;
        rows.row("Ending", [self.ending()]);
        rows.row("Checks", self.checks());
        let commits: usize = git.text(&["rev-list", "--count", &format!("{start}..{tip}")])?.parse()?;
        let was_dirty = self.spec.start.head.as_ref() != Some(start);
        let base = if was_dirty { " on top of your uncommitted work" } else { "" };
        let stat = git.text(&["diff-tree", "-r", "-M", "--stat=90", "--stat-count=30", start, tip])?;
        let count = if commits == 0 { "no changes".into() } else { counted(commits, "commit") + base };
        rows.row("Branch", [format!("{name}: {count}").as_str()].into_iter().chain(stat.lines()));
        rows.list("Look at", "these tests or check scripts were changed:", self.changed_tests(&git)?);
        rows.list("Left out", "these changed files are in no commit:", left_out.iter().cloned().collect());
        let (cycles, turns) = self.episode.map_or((0, 0), |episode| (episode.cycles.len(), episode.turns() as usize));
        let agent = if self.method.worker.agent().is_some() { " (the agent's tool calls and hand-backs)" } else { "" };
        rows.row(
            "Cost",
            [format!("{}; {}, {}{agent}", self.money, counted(cycles, "cycle"), counted(turns, "Worker turn"))],
        );
        rows.0.push('\n');

        let is_here = std::env::current_dir().is_ok_and(|here| here == git.root());
        let git = if is_here { "git".into() } else { format!("git -C {}", shell_word(git.root())) };
        let start = start.get(..12).unwrap_or(start);
        let name = shell_word(name);
        let folder = shell_word(self.folder.path());
        if !stat.is_empty() {
            rows.row("Review", [format!("{git} log -p {start}..{name}")]);
            // A merge is refused while the files that it would write have uncommitted changes.
            let apply = format!("{git} diff-tree -p --binary {start} {name} | {git} apply --whitespace=nowarn");
            rows.row("Take it", [if was_dirty { apply } else { format!("{git} merge {name}") }]);
        }
        rows.row("Go on", [format!("looparena resume {folder}{}", self.resume_flags())]);
        rows.row("Watch", [format!("looparena view {folder}")]);
        rows.row("Drop it", [format!("{git} branch -D {name} && rm -rf {folder}")]);
        Ok(rows.0)
    }

    fn ending(&self) -> String {
        match (self.suspension, self.episode.and_then(|episode| episode.end.as_ref())) {
            (Some(suspension), _) => format!("{}: {}", suspension.ending, suspension.cause),
            (None, _) if self.episode.is_some_and(is_met) => format!("{}: the goal is met", self.ending_name()),
            (None, Some(end)) if !end.detail.is_empty() => {
                format!("{}: {}; the goal is not met", end.ending, end.detail)
            }
            (None, _) => format!("{}, but a check fails; the goal is not met", self.ending_name()),
        }
    }

    fn ending_name(&self) -> String {
        self.episode.and_then(|episode| episode.end.as_ref()).map_or(String::new(), |end| end.ending.to_string())
    }

    fn checks(&self) -> Vec<String> {
        let Some(verdict) = self.episode.and_then(|episode| episode.verdict.as_ref()) else {
            return vec!["not run on the work as it stands".into()];
        };
        let is_unproven = verdict.failed_tests.is_empty() && !verdict.policy_pass.all_cases;
        let result = |check: &String| {
            let word = match verdict.failed_tests.contains(check) {
                true => "FAILED",
                false if is_unproven => "no result",
                false => "passed",
            };
            format!("{word}  {}", one_line(check, 200))
        };
        let lines: Vec<_> = verdict.output.lines().collect();
        let output = lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..].iter().map(|line| format!("  | {line}"));
        self.spec.checks.iter().map(result).chain(verdict.note.clone()).chain(output).collect()
    }

    /// The flags that `resume` needs to get further.
    fn resume_flags(&self) -> String {
        let limits = &self.method.limits;
        let end = self.episode.and_then(|episode| episode.end.as_ref());
        let more_turns = format!(" --max-turns {}", limits.max_turns.saturating_mul(2));
        match (self.suspension, end.map(|end| end.ending)) {
            (Some(suspension), _) if suspension.ending == Unscored::CostCap => " --max-cost USD".into(),
            // The Worker has yet to remove what cannot be saved.
            (Some(_), None) if self.episode.is_some_and(|episode| episode.turns() >= limits.max_turns) => more_turns,
            (Some(_), _) | (_, Some(Ending::OutOfTime)) => String::new(),
            (_, Some(Ending::OutOfCycles)) => format!(" --max-cycles {}", limits.max_cycles.saturating_mul(2)),
            (_, Some(Ending::OutOfTurns)) => more_turns,
            _ => " --say \"...\"".into(),
        }
    }

    fn changed_tests(&self, git: &Git) -> Result<Vec<String>> {
        let range = [self.spec.start.commit.as_str(), &self.state.tip];
        let changed = |filter: &[&str], scope: &[&str]| {
            let arguments = [&["diff-tree", "-r", "-z", "--name-only"], filter, &range, scope].concat();
            git.paths(&arguments).map(BTreeSet::from_iter)
        };
        let added = changed(&["--diff-filter=A"], &[])?;
        let inline = changed(&[INLINE_TESTS], &["--", "*.rs"])?;
        let deleted = changed(&["--diff-filter=D"], &[])?;
        let describe = |path: PathBuf| {
            let how =
                [(&added, " (new)"), (&deleted, " (deleted)")].into_iter().find(|(paths, _)| paths.contains(&path));
            format!("{}{}", path.display(), how.map_or("", |(_, how)| how))
        };
        let paths = changed(&[], &[])?.into_iter().filter(|path| inline.contains(path) || self.is_about_checks(path));
        Ok(paths.map(describe).collect())
    }

    fn is_about_checks(&self, path: &Path) -> bool {
        let lower = path.to_string_lossy().to_lowercase();
        let words = self
            .spec
            .checks
            .iter()
            .flat_map(|check| check.split(|c: char| c.is_whitespace() || ";&|()'\"=<>".contains(c)));
        let mut named = words.map(|word| word.trim_start_matches("./")).filter(|word| !word.is_empty());
        lower.split(|c: char| !c.is_alphanumeric()).any(|word| TEST_WORDS.contains(&word))
            || lower.split('/').any(|part| CHECK_FILES.split_whitespace().any(|name| name == part))
            || named.any(|word| path.ends_with(word))
    }
}

/// A submission, with every check passing on the final workspace.
pub fn is_met(episode: &Episode) -> bool {
    episode.end.as_ref().is_some_and(|end| matches!(end.ending, Ending::Stopped | Ending::Finished))
        && episode.verdict.as_ref().is_some_and(|verdict| verdict.policy_pass.all_cases)
}
