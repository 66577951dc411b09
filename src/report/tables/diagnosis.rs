//! Why runs fail, how they were steered, and where the money went.

use std::collections::BTreeSet;

use super::{Builder, Table, shown_order};
use crate::protocol::message::Role;
use crate::protocol::money::dollars;
use crate::report::method::MethodInfo;
use crate::report::results::RunResult;
use crate::report::summary::{BoardSummary, Diagnosis, RoleUse};

type Diagnosed<'a> = (&'a MethodInfo, &'a Diagnosis);

/// None for a release, which has no journals.
pub fn diagnosis(board: &BoardSummary) -> Vec<Table> {
    let rows: Vec<_> =
        shown_order(board).into_iter().filter_map(|row| Some((&row.method, row.diagnosis.as_ref()?))).collect();
    [run_results(&rows), endings(&rows), steering(&rows), roles(&rows), regraded(board)].into_iter().flatten().collect()
}

fn by_method<'a>(caption: &str, rows: &[Diagnosed<'a>]) -> Builder<Diagnosed<'a>> {
    Builder::new(caption, rows.iter().copied()).words("Method", |(method, _)| method.label())
}

fn run_results(rows: &[Diagnosed<'_>]) -> Option<Table> {
    let count =
        |result| move |(_, seen): &Diagnosed<'_>| Some(seen.run_results.get(&result).copied().unwrap_or_default());
    by_method("Why runs fail", rows)
        .figure("Scored runs", |(_, seen)| Some(seen.runs))
        .figure("Passed", count(RunResult::Passed))
        .figure("Wrong code", count(RunResult::WrongCode))
        .figure("Out of budget", count(RunResult::OutOfBudget))
        .figure("Protocol failure", count(RunResult::ProtocolFailure))
        .count("Other", |row| count(RunResult::Failed)(row).unwrap_or_default())
        .count("Runner put back", |(_, seen)| seen.runs_with_runner_put_back)
        .note(
            "Runner put back: the Worker had changed the test runner or its settings, and was graded without that change.",
            |(_, seen)| seen.runs_with_runner_put_back > 0,
        )
        .finish()
}

fn endings(rows: &[Diagnosed<'_>]) -> Option<Table> {
    let seen: BTreeSet<_> = rows.iter().flat_map(|(_, seen)| seen.endings.keys()).collect();
    let add = |table: Builder<_>, ending| {
        table.count(format!("{ending}"), |(_, seen): &Diagnosed<'_>| seen.endings.get(ending).copied().unwrap_or(0))
    };
    seen.into_iter()
        .fold(by_method("How episodes end", rows), add)
        .figure("Stops with failing tests", |(_, seen)| Some(seen.stops_with_failing_tests))
        .finish()
}

fn steering(rows: &[Diagnosed<'_>]) -> Option<Table> {
    by_method("Turns and decisions", rows)
        .figure("Turns / run", |(_, seen)| Some(format!("{:.1}", seen.mean_worker_turns)))
        .figure("Cycles / run", |(_, seen)| Some(format!("{:.1}", seen.mean_cycles)))
        .figure("advance", |(_, seen)| Some(seen.actions.advance))
        .figure("verify", |(_, seen)| Some(seen.actions.verify))
        .figure("stop", |(_, seen)| Some(seen.actions.stop))
        .finish()
}

fn roles<'a>(rows: &[Diagnosed<'a>]) -> Option<Table> {
    let uses = |&(method, seen): &Diagnosed<'a>| Role::ALL.map(|role| (method, role, &seen.roles[role]));
    let is_used = |(_, _, used): &(_, _, &RoleUse)| used.calls > 0.0 || used.seconds > 0.0;
    Builder::new("Cost and time by role, for a mean run", rows.iter().flat_map(uses).filter(is_used))
        .words("Method", |(method, ..)| method.label())
        .words("Role", |(_, role, _)| role.to_string())
        .figure("Calls", |(.., used)| Some(format!("{:.1}", used.calls)))
        .figure("Seconds", |(.., used)| Some(format!("{:.1}", used.seconds)))
        .figure("With no cache", |(.., used)| used.cost_usd.map(dollars))
        .figure("Billed", |(.., used)| used.billed_usd.map(dollars))
        .figure("Output-cap hits, in all", |(.., used)| Some(used.output_cap_hits))
        .finish()
}

pub fn regraded(board: &BoardSummary) -> Option<Table> {
    let rows = shown_order(board).into_iter();
    let rows = rows.filter_map(|row| Some((&row.method, row.diagnosis.as_ref()?.regraded.as_ref()?)));
    Builder::new(format!("Episodes graded again, {}", board.label), rows)
        .words("Method", |(method, _)| method.label())
        .figure("Episodes", |(_, again)| Some(again.episodes))
        .figure("Verdict changed", |(_, again)| Some(again.changed_verdicts))
        .count("Not gradable", |(_, again)| again.unavailable)
        .figure("Ever passed", |(_, again)| {
            (again.traced > 0).then(|| format!("{}/{}", again.passed_at_a_control_point, again.traced))
        })
        .figure("First pass", |(_, again)| again.mean_first_passing_cycle.map(|cycle| format!("cycle {cycle:.1}")))
        .figure("Cycles after", |(_, again)| (again.traced > 0).then_some(again.cycles_after_first_pass))
        .figure("Broken later", |(_, again)| (again.traced > 0).then_some(again.broken_after_passing))
        .figure("Lost", |(_, again)| (again.traced > 0).then_some(again.passing_work_lost))
        .note(
            "Ever passed: at a control point. First pass is a mean, and the cycles after it a sum. \
             Lost: it passed once, and the step failed.",
            |(_, again)| again.traced > 0,
        )
        .note(
            "A verdict changes if a test is flaky or was edited. Only --regraded scores by the later one.",
            |(_, again)| again.changed_verdicts > 0,
        )
        .finish()
}
