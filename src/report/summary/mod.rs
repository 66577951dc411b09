//! Every figure of a report. These types are `report --format json`: the authors' `summary.json`, with more fields.

mod agreement;
mod analysis;
mod board;
mod comparison;
mod conclusion;
mod credit;
mod diagnosis;
mod questions;
mod race;
mod sampling;
mod split;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::agreement::{Agreement, Findings};
pub use self::analysis::Analysis;
pub use self::board::{BoardSummary, Row, SuccessCount};
pub use self::comparison::Comparison;
pub use self::diagnosis::{Diagnosis, MemberUse, RoleUse};
pub use self::questions::{AnswerRow, QuestionSetSummary};
pub use self::race::RaceSummary;
pub use self::split::{Split, SplitGroup};
use super::provenance::PanelProvenance;
use super::results::{BoardRun, Group, GroupKind, Results, unscored_cause};
use crate::protocol::ending::OutOfTurns;
use crate::protocol::message::Role;
use crate::protocol::setting::Setting;
use crate::protocol::verdict::{PassPolicy, Scoring};
use crate::stats;
use crate::util::text::counted;

#[derive(Serialize)]
pub struct Summary {
    schema_version: &'static str,
    headline_policy: PassPolicy,
    out_of_turns: OutOfTurns,
    /// Of the looparena that made the report.
    pub looparena_version: &'static str,
    /// The first group, where the authors' format has its only one.
    #[serde(flatten)]
    first_group: GroupSummary,
    other_groups: Vec<GroupSummary>,
    pub type1: Vec<AnswerRow>,
    pub question_sets: Vec<QuestionSetSummary>,
    pub rank_agreements: Vec<Agreement>,
    uncertainty: Uncertainty,
}

#[derive(Default, Serialize)]
pub struct GroupSummary {
    pub title: String,
    pub inputs: Vec<String>,
    pub notes: Vec<String>,
    pub simulated: bool,
    release: Option<String>,
    validated_on: Option<String>,
    pub worker: Option<String>,
    /// The runs that have a score.
    pub records: usize,
    canonical_key_set_complete: bool,
    pub unscored: Vec<UnscoredRun>,
    pub settings: BTreeMap<Setting, BoardSummary>,
    pub findings: Findings,
    pub provenance: Vec<PanelProvenance>,
}

#[derive(Serialize)]
pub struct UnscoredRun {
    pub id: String,
    pub cause: String,
}

#[derive(Serialize)]
struct Uncertainty {
    algorithm: &'static str,
    interval: &'static str,
    draws: usize,
    rng: &'static str,
    seed: u64,
    /// These two are of the first group.
    repeat_count: usize,
    sources: BTreeMap<String, usize>,
}

impl Summary {
    pub fn of(results: &Results, analysis: &Analysis) -> Self {
        let scoring = analysis.scoring;
        let groups: Vec<_> = results.groups.iter().map(|group| GroupSummary::of(group, analysis)).collect();
        let (question_sets, rows): (Vec<_>, Vec<_>) = (1..)
            .zip(&results.question_sets)
            .map(|(number, set)| questions::summarise(number, set, analysis.margin))
            .unzip();
        let rank_agreements = agreement::across(results, &groups, &rows, scoring);
        let boards = || results.groups.iter().take(1).flat_map(|group| group.boards.values());
        let mut sources = BTreeMap::new();
        for case in boards().last().iter().flat_map(|board| &board.cases) {
            *sources.entry(case.source.to_string()).or_default() += 1;
        }
        let repeat_count =
            boards().flat_map(|board| &board.entries).map(|entry| entry.repeats.len()).max().unwrap_or(0);
        let mut groups = groups.into_iter();
        Self {
            schema_version: "looparena.public_results_summary.v1",
            headline_policy: scoring.pass_policy,
            out_of_turns: scoring.out_of_turns,
            looparena_version: env!("CARGO_PKG_VERSION"),
            first_group: groups.next().unwrap_or_default(),
            other_groups: groups.collect(),
            type1: rows.into_iter().flatten().collect(),
            question_sets,
            rank_agreements,
            uncertainty: Uncertainty {
                algorithm: "Parent tasks are drawn within each source, alike for every method and setting; \
                            then repeats for each task and method, alike for both settings.",
                interval: "95% percentile bootstrap interval, or Wilson's on the effective number of tasks where there \
                           are few tasks, few successes or failures, or families",
                draws: stats::DRAWS,
                rng: "wyrand",
                seed: stats::SEED,
                repeat_count,
                sources,
            },
        }
    }

    pub fn scoring(&self) -> Scoring {
        Scoring { pass_policy: self.headline_policy, out_of_turns: self.out_of_turns }
    }

    /// In the order of the results' groups.
    pub fn groups(&self) -> impl Iterator<Item = &GroupSummary> {
        [&self.first_group].into_iter().filter(|group| !group.inputs.is_empty()).chain(&self.other_groups)
    }
}

impl GroupSummary {
    fn of(group: &Group, analysis: &Analysis) -> Self {
        let scoring = analysis.scoring;
        let entries = || group.boards.values().flat_map(|board| &board.entries);
        let (scored, unscored): (Vec<&BoardRun>, Vec<_>) =
            entries().flat_map(|entry| entry.runs()).partition(|run| run.success(scoring).is_some());
        let unscored = unscored.into_iter().filter_map(BoardRun::journalled);
        let unscored: Vec<_> =
            unscored.map(|run| UnscoredRun { id: run.outcome.key.id(), cause: unscored_cause(&run.outcome) }).collect();
        let settings =
            group.boards.keys().map(|&setting| (setting, BoardSummary::of(group, setting, analysis))).collect();
        let manifest = match &group.kind {
            GroupKind::Panels(_) => None,
            GroupKind::Release(manifest) | GroupKind::WithRelease(manifest) => Some(manifest),
        };
        Self {
            title: title(group),
            inputs: group.inputs.clone(),
            notes: group
                .notes
                .iter()
                .cloned()
                .chain(warnings(group))
                .chain(short_prompts(group))
                .chain(earlier_rules(group))
                .collect(),
            simulated: entries().any(|entry| entry.method.simulated),
            release: manifest.and_then(|manifest| manifest.release.clone()),
            validated_on: manifest.and_then(|manifest| manifest.validated_on.clone()),
            worker: group.worker.clone(),
            records: scored.len(),
            canonical_key_set_complete: unscored.is_empty(),
            unscored,
            findings: Findings::of(group, &settings, scoring),
            provenance: group.provenance.clone(),
            settings,
        }
    }
}

fn title(group: &Group) -> String {
    let release = |name: &Option<String>| name.as_ref().map_or("release".into(), |name| format!("release {name}"));
    match &group.kind {
        GroupKind::Panels(_) => {
            let reporters: BTreeSet<_> = group.methods().filter_map(|method| method.setting("reporter")).collect();
            match (&group.worker, Vec::from_iter(reporters).as_slice()) {
                (None, _) => "Methods with different Workers".into(),
                (Some(worker), ["none"]) => format!("Worker {worker}, no Reporter"),
                (Some(worker), [reporter]) if reporter != worker => format!("Worker {worker}, Reporter {reporter}"),
                (Some(worker), _) => format!("Worker {worker}"),
            }
        }
        GroupKind::Release(manifest) => format!("Results {}", release(&manifest.release)),
        GroupKind::WithRelease(manifest) => format!("Your runs beside the {}", release(&manifest.release)),
    }
}

/// What the journals show that bears on whether their runs are alike.
fn warnings(group: &Group) -> Vec<String> {
    let mut warnings = Vec::new();
    if group.journalled().any(|run| run.outcome.key.worker.is_agent()) {
        warnings.push("The Worker is an external agent. Its turns are the tool calls and hand-backs that it reported, so they are not comparable with a model's.".into());
    }
    let members = || group.journalled().flat_map(|run| run.outcome.method.options.team.values());
    if members().any(|member| member.worker.agent().is_some()) {
        warnings.push(
            "A team has an external agent. Unless it reports its cost, that of each run that used it is unknown."
                .into(),
        );
    }
    let mut seen = BTreeMap::<_, BTreeSet<&str>>::new();
    for run in group.journalled() {
        warnings.extend(run.regrade.as_ref().err().cloned());
        let outcome = &run.outcome;
        for member in outcome.members.iter().skip(1) {
            let player = format!("The member {} of {}", member.name, outcome.key.method);
            let versions = member.versions.iter().map(String::as_str);
            seen.entry((player, "as more than one model version")).or_default().extend(versions);
        }
        for role in Role::ALL {
            let player = match role {
                _ if outcome.method.has_shared_name() => format!("The {role} of {}", outcome.method.label()),
                _ if outcome.method.is_named => format!("The {role} of {}", outcome.key.method),
                Role::Controller => outcome.key.method.clone(),
                _ => format!("The {role}"),
            };
            for (what, values) in [
                ("as more than one model version", &outcome.versions),
                ("at more than one address", &outcome.addresses),
            ] {
                seen.entry((player.clone(), what)).or_default().extend(values[role].iter().map(String::as_str));
            }
        }
    }
    let changed = seen.into_iter().filter(|(_, values)| values.len() > 1);
    warnings.extend(
        changed.map(|((player, what), values)| {
            format!("{player} answered {what}: {}.", Vec::from_iter(values).join(", "))
        }),
    );
    warnings
}

/// A line for each role of a method that seems not to have had all of its prompts.
fn short_prompts(group: &Group) -> impl Iterator<Item = String> {
    let mut runs = BTreeMap::<_, usize>::new();
    for outcome in group.journalled().map(|run| &run.outcome) {
        for role in Role::ALL {
            let player = || format!("the {role} of {}", outcome.method.label());
            let truncated = (outcome.truncated_prompts[role] > 0).then(|| {
                format!(
                    "the server of {} counted far fewer tokens than it was sent. It may have truncated the prompts",
                    player()
                )
            });
            let limited = outcome.had_imposed_window[role].then(|| {
                format!("an account's or a proxy's limit refused requests of {}. They were shortened", player())
            });
            truncated.into_iter().chain(limited).for_each(|what| *runs.entry(what).or_default() += 1);
        }
    }
    runs.into_iter()
        .map(|(what, count)| format!("In {}, {what}, and these scores may then be too low.", counted(count, "run")))
}

/// That release passed some wrong answers, and failed some right ones.
fn earlier_rules(group: &Group) -> Option<String> {
    let runs = group.journalled().filter(|run| !run.is_regraded && run.outcome.harness_versions.contains("0.1.0"));
    let count = runs.filter(|run| run.first_verdicts.iter().any(Option::is_some)).count();
    (count > 0).then(|| {
        format!(
            "Version 0.1.0, whose grading passed some wrong answers and failed some right ones, began {} here. For \
             today's verdicts, run `looparena grade` on the panel, and then report with --regraded.",
            counted(count, "run")
        )
    })
}
