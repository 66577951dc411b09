//! The control cycle. It does whatever the journal says is due, so a resumed episode needs no other code.

use std::sync::Arc;

use anyhow::Context;

use super::context::RunContext;
use super::controller::{self, Controller, ControllerCalls};
use super::reviewer::{Reviewer, record_decision};
use super::role_model::RoleModel;
use super::tools::Toolbox;
use super::worker::{Worker, check_agent_time};
use super::{LoopResult, end, reporter, services};
use crate::journal::{Event, Phase};
use crate::protocol::contract::Action;
use crate::protocol::ending::Ending;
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

/// Runs the episode until a [`super::LoopExit`] ends or suspends it.
pub async fn run_loop(
    context: &mut RunContext<'_>,
    roles: &Roles,
    tools: &Toolbox<'_>,
) -> LoopResult<std::convert::Infallible> {
    let reviewer = roles.reviewer.as_deref();
    loop {
        if let Some(reviewer) = reviewer {
            send_back_if_too_large(context, tools).await?;
            reviewer.allow(context.episode()?).await?;
        }
        match (context.episode()?.phase, &roles.steering) {
            (Phase::Assigning, steering) => assign(context, !matches!(steering, Steering::None)).await?,
            (Phase::Working, _) => work(context, roles, tools).await?,
            (Phase::HandedBack, Steering::None) => return end(Ending::Finished, ""),
            (Phase::HandedBack, _) => {
                allow_another_cycle(context)?;
                match tools.control_point(context.settings.is_forkable).await {
                    Err(error) if error.is::<TooLarge>() => {
                        return end(Ending::WorkspaceTooLarge, format!("{error:#}"));
                    }
                    state => context.record(Event::ControlPoint { state: state? }).await?,
                }
            }
            (Phase::Reporting, Steering::Controlled { reporter, .. }) => {
                reporter::report(context, reporter.as_deref(), tools.read_only()).await?;
            }
            (Phase::Deciding, Steering::Controlled { controller, .. }) => {
                let controller_input = context.episode()?.controller_input(context.limits());
                if controller_input.unread_reply().is_none() {
                    check_control_clock(context)?;
                }
                let answer = controller.decide(controller_input, ControllerCalls::to(context)).await;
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
    if context.settings.method.worker.is_real() {
        services::notify_of_lost_services(context)?;
    }
    roles.worker.work(context, tools).await?;
    Ok(services::note_now(context, tools.sandbox()).await?)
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

async fn assign(context: &mut RunContext<'_>, is_controlled: bool) -> LoopResult {
    let episode = context.episode()?;
    let text = match episode.decisions().next_back() {
        None => context.prompts().opening(is_controlled, context.budget()?)?,
        Some(contract) if contract.action() == Action::Stop => return end(Ending::Stopped, ""),
        Some(contract) => context.prompts().assignment(&episode.task, contract, context.budget()?)?,
    };
    Ok(context.record(Event::Assigned { text }).await?)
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
    check_control_clock(context)
}

fn check_control_clock(context: &RunContext<'_>) -> LoopResult {
    let meters = &context.episode()?.meters;
    let limit = context.limits().max_control_seconds;
    if meters.reporter.millis.saturating_add(meters.controller.millis) / 1000 >= limit.into() {
        return end(Ending::OutOfTime, format!("the Reporter and the Controller used their {limit} s"));
    }
    Ok(())
}
