//! The control cycle. It does whatever the journal says is due, so a resumed episode needs no other code.

use std::sync::Arc;

use anyhow::Context;

use super::assignment::assign;
use super::checks::CheckRunner;
use super::context::RunContext;
use super::controller::{self, Controller, ControllerCalls};
use super::reviewer::{Reviewer, record_decision, record_instructions};
use super::role_model::RoleModel;
use super::tools::Toolbox;
use super::worker::{Worker, check_agent_time};
use super::{LoopExit, LoopResult, budget, end, reporter, services};
use crate::journal::{Event, Phase};
use crate::protocol::contract::Contract;
use crate::protocol::ending::Ending;
use crate::protocol::names::WorkerName;
use crate::util::text::counted;
use crate::workspace::TooLarge;

/// The roles of one episode.
pub struct Roles {
    pub worker: Box<dyn Worker>,
    pub steering: Steering,
    /// Only a drive has a reviewer.
    pub reviewer: Option<Arc<dyn Reviewer>>,
}

pub enum Steering {
    None,
    Fixed,
    Controlled { reporter: Option<Box<RoleModel>>, controller: Box<dyn Controller> },
}

/// Runs the episode until a [`LoopExit`] ends or suspends it.
pub async fn run_loop(
    context: &mut RunContext<'_>,
    roles: &Roles,
    tools: &Toolbox<'_>,
    checks: &CheckRunner<'_>,
) -> LoopResult<std::convert::Infallible> {
    let reviewer = roles.reviewer.as_deref();
    context.inbox = reviewer.map(Reviewer::inbox);
    loop {
        if let Some(reviewer) = reviewer {
            // With no Contract to carry an instruction, an agent learns of it when its session opens.
            if record_instructions(context)? && matches!(roles.steering, Steering::None) {
                roles.worker.end_session();
            }
            send_back_if_too_large(context, tools).await?;
            reviewer.allow(context.episode()?).await?;
        }
        match (context.episode()?.phase, &roles.steering) {
            (Phase::Assigning, steering) => {
                assign(context, &*roles.worker, !matches!(steering, Steering::None)).await?
            }
            (Phase::Working, _) => work(context, roles, tools).await?,
            (Phase::HandedBack, _) if context.episode()?.setbacks.untold.is_some() => {
                services::notify_of_lost_services(context)?
            }
            (Phase::HandedBack, _) if context.episode()?.setbacks.recalled_from.is_some() => {
                return end(Ending::Finished, "");
            }
            (Phase::HandedBack, Steering::None) => return end(Ending::Finished, ""),
            (Phase::HandedBack, _) => open_cycle(context, tools).await?,
            (Phase::Reporting, Steering::Controlled { reporter, .. }) => {
                checks.run_ordered(context).await?;
                reporter::report(context, reporter.as_deref(), tools.read_only()).await?;
            }
            (Phase::Deciding, Steering::Controlled { controller, .. }) => {
                let answer = decide(context, &**controller).await;
                record_decision(context, reviewer, answer, tools.sandbox()).await?;
            }
            (Phase::Reporting | Phase::Deciding, _) => {
                let contract = controller::fixed(context.episode()?, context.prompts())?;
                record_decision(context, reviewer, Ok(contract), tools.sandbox()).await?;
            }
            (Phase::Ended, _) => None.context("the episode has already ended")?,
        }
    }
}

async fn work(context: &mut RunContext<'_>, roles: &Roles, tools: &Toolbox<'_>) -> LoopResult {
    if context.settings.method.member(context.state().member()).worker.is_real() {
        services::notify_of_lost_services(context)?;
    }
    match roles.worker.work(context, tools).await {
        // It was asked, and has used its last turn for something else.
        Err(LoopExit::AtSegmentLimit) if context.episode()?.was_asked_to_hand_back() => {
            context.record(Event::HandedBack { results: Vec::new() }).await?;
        }
        Err(LoopExit::AtSegmentLimit) => {
            context.record(Event::AskedToHandBack { notice: context.prompts().hand_back_request()? }).await?;
        }
        worked => worked?,
    }
    Ok(services::note_now(context, tools.sandbox()).await?)
}

async fn open_cycle(context: &mut RunContext<'_>, tools: &Toolbox<'_>) -> LoopResult {
    allow_another_cycle(context)?;
    let last = context.episode()?.cycles.last().and_then(|cycle| cycle.contract.as_ref()?.assignment());
    // Checks need what the Worker installed outside the workspace, as a fork does.
    let has_checks = last.is_some_and(|assignment| !assignment.checks.is_empty());
    // Compose services do not outlive a crash, and an agent's work on them cannot be replayed.
    let has_agent = context.settings.method.workers().any(WorkerName::is_agent);
    let may_be_set_back = has_agent && !context.episode()?.services.running.containers.is_empty();
    match tools.control_point(context.settings.is_forkable || has_checks || may_be_set_back).await {
        Err(error) if error.is::<TooLarge>() => end(Ending::WorkspaceTooLarge, format!("{error:#}")),
        state => Ok(context.record(Event::ControlPoint { state: state? }).await?),
    }
}

async fn decide(context: &mut RunContext<'_>, controller: &dyn Controller) -> LoopResult<Contract> {
    if context.episode()?.unsettled.is_none() {
        check_control_limits(context)?;
        brief(context)?;
    }
    let input = context.episode()?.controller_input(context.limits());
    controller.decide(input, ControllerCalls::to(context)).await
}

/// Records what the Packet says of the method's options. Once the Controller has answered it, it stays as it was.
fn brief(context: &mut RunContext<'_>) -> LoopResult {
    let spent = budget::money(context)?.map(|money| money.spent_by_role);
    let briefing = context.settings.method.briefing(spent.unwrap_or_default());
    let cycle = context.episode()?.cycles.last().context("no cycle has started")?;
    if cycle.briefing != briefing && cycle.controller.iter().all(|entry| entry.as_turn().is_none()) {
        context.note(&Event::Briefed { briefing })?;
    }
    Ok(())
}

/// A workspace that is too large to save fails a benchmark run. A drive must keep the work, so the Worker is asked to
/// shrink it.
async fn send_back_if_too_large(context: &mut RunContext<'_>, tools: &Toolbox<'_>) -> LoopResult {
    if context.episode()?.phase != Phase::HandedBack {
        return Ok(());
    }
    match tools.control_point(false).await {
        Err(error) if error.is::<TooLarge>() => {
            let notice = format!("Your work cannot be saved: {error:#}. Remove that, and hand back again.").into();
            Ok(context.record(Event::SentBack { notice }).await?)
        }
        saved => Ok(saved.map(drop)?),
    }
}

fn allow_another_cycle(context: &RunContext<'_>) -> LoopResult {
    let cycles = context.episode()?.cycles.len();
    check_agent_time(context.episode()?)?;
    if context.budget()?.left == 0 {
        return end(Ending::OutOfTurns, "the Worker handed back on its last turn");
    }
    if cycles >= context.limits().max_cycles as usize {
        return end(Ending::OutOfCycles, format!("no stop in {}", counted(cycles, "cycle")));
    }
    check_control_limits(context)
}

fn check_control_limits(context: &RunContext<'_>) -> LoopResult {
    budget::check(context)?;
    let limit = context.limits().max_control_seconds;
    if context.episode()?.control_millis() / 1000 >= limit.into() {
        return end(Ending::OutOfTime, format!("the Reporter and the Controller used their {limit} s"));
    }
    Ok(())
}
