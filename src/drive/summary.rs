//! The summaries that a drive prints at its start and at its end.

use std::path::Path;

use anyhow::Result;

use super::place::SUMMARY_FILE;
use crate::journal::{DriveSpec, Folder};
use crate::panel::{self, Grants};
use crate::plan::{Method, Plan};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::message::Role;
use crate::protocol::money::dollars;
use crate::protocol::setting::{Isolation, Network, SandboxKind};
use crate::report::{CheckStatus, DriveReport};
use crate::ui;
use crate::util::git::Git;
use crate::util::text::{counted, one_line, shell_word};

const MAX_LISTED: usize = 20;
const MAX_OUTPUT_LINES: usize = 15;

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
    rows.row("Set-up", spec.setup.iter().map(|command| one_line(command, 200)));
    let none = spec
        .checks
        .is_empty()
        .then(|| "none, so the Controller's stop is taken on trust; give one with --check".into());
    rows.row("Checks", spec.checks.iter().map(|check| one_line(check, 200)).chain(none));
    rows.row("Method", &spec.method);
    let reporter = method.model(Role::Reporter).map_or(String::new(), |reporter| format!(", Reporter {reporter}"));
    let label = if method.is_simulated() { " (sim/ models are simulated)" } else { "" };
    rows.row("Roles", [format!("Worker {}{reporter}, Controller {}{label}", method.worker, method.controller)]);
    rows.row("Options", method.options.describe());
    rows.row("Calls", panel::endpoints(plan));
    rows.row("Allows", Grants::of_commands_and_sandboxes(plan).lines());
    rows.row("Notify", spec.notify.iter().map(|command| one_line(command, 200)));
    let cap = match (plan.execution.max_cost, method.worker.agent()) {
        (None, _) => "no cap on cost".into(),
        (Some(cap), None) => dollars(cap),
        (Some(cap), Some(_)) => {
            format!("{}, which covers the agent only if it reports its cost", dollars(cap))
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

pub fn conclusion(folder: &Folder, report: &DriveReport) -> Result<String> {
    let DriveReport { spec, branch, .. } = report;
    let mut rows = Rows::default();
    let git = Git::at(&spec.repository);
    let start = &spec.start.commit;
    rows.row("Ending", [report.ending()]);
    rows.row("Checks", checks(report));
    let commits = branch.changes.as_ref().map_or(0, |changes| changes.commits);
    let was_dirty = spec.start.head.as_ref() != Some(start);
    let base = if was_dirty { " on top of your uncommitted work" } else { "" };
    let stat = git.text(&["diff-tree", "-r", "-M", "--stat=90", "--stat-count=30", start, &branch.tip])?;
    let count = if commits == 0 { "no changes".into() } else { counted(commits, "commit") + base };
    rows.row("Branch", [format!("{}: {count}", branch.name).as_str()].into_iter().chain(stat.lines()));
    rows.list("Look at", "these tests or check scripts were changed:", report.changed_tests());
    rows.list("Left out", "these changed files are in no commit:", branch.left_out.iter().cloned().collect());
    let money = ui::drive_money(&report.outcome, report.max_cost);
    let agent = if report.outcome.method.worker.is_agent() { " (the agent's tool calls and hand-backs)" } else { "" };
    rows.row("Cost", [format!("{money}; {}{agent}", report.effort())]);
    rows.row("Summary", [folder.path().join(SUMMARY_FILE).display().to_string()]);
    rows.0.push('\n');

    let is_here = std::env::current_dir().is_ok_and(|here| here == git.root());
    let git = if is_here { "git".into() } else { format!("git -C {}", shell_word(git.root())) };
    let start = start.get(..12).unwrap_or(start);
    let name = shell_word(&branch.name);
    if !stat.is_empty() {
        rows.row("Review", [format!("{git} log -p {start}..{name}")]);
        // A merge is refused while the files that it would write have uncommitted changes.
        let apply = format!("{git} diff-tree -p --binary {start} {name} | {git} apply --whitespace=nowarn");
        rows.row("Take it", [if was_dirty { apply } else { format!("{git} merge {name}") }]);
    }
    let path = shell_word(folder.path());
    let is_found = panel::find_folder(Path::new(branch.drive_name())).is_ok_and(|found| found.path() == folder.path());
    let drive = if is_found { shell_word(branch.drive_name()) } else { path.clone() };
    rows.row("Go on", resume_flags(report).iter().map(|flags| format!("looparena resume {drive}{flags}")));
    rows.row("Watch", [format!("looparena view {drive}")]);
    rows.row("Drop it", [format!("{git} branch -D {name} && rm -rf {path}")]);
    Ok(rows.0)
}

fn checks(report: &DriveReport) -> Vec<String> {
    let Some(verdict) = report.verdict() else { return vec!["not run on the work as it stands".into()] };
    let result = |(check, result): (&str, CheckStatus)| format!("{result}  {}", one_line(check, 200));
    let lines: Vec<_> = verdict.output.lines().collect();
    let output = lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..].iter().map(|line| format!("  | {line}"));
    report.checks().map(result).chain(verdict.note.clone()).chain(output).collect()
}

/// The flags that `resume` needs to get further, for each way to go on.
fn resume_flags(report: &DriveReport) -> Vec<String> {
    let limits = &report.outcome.method.limits;
    let more_turns = format!(" --max-turns {}", limits.max_turns.saturating_mul(2));
    let suspension = report.suspension.as_ref().map(|(ending, _)| *ending);
    let Some(episode) = &report.episode else {
        let mends = [" --setup \"...\"", " --check \"...\"", " --mount PATH", " --start-anyway"];
        return if suspension == Some(Unscored::SandboxError) {
            mends.map(Into::into).into()
        } else {
            vec![String::new()]
        };
    };
    vec![match (suspension, episode.end.as_ref().map(|end| end.ending)) {
        (Some(Unscored::CostCap), _) => " --max-cost USD".into(),
        // The Worker has yet to remove what cannot be saved.
        (Some(_), None) if episode.counted_use().turns >= limits.max_turns => more_turns,
        (Some(_), _) | (_, Some(Ending::OutOfTime)) => String::new(),
        (_, Some(Ending::OutOfCycles)) => format!(" --max-cycles {}", limits.max_cycles.saturating_mul(2)),
        (_, Some(Ending::OutOfMoney)) => " --run-budget USD".into(),
        (_, Some(Ending::OutOfTurns)) => more_turns,
        _ => " --say \"...\"".into(),
    }]
}
