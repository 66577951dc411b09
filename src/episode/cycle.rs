//! The control cycle. It does whatever the journal says is due, so a resumed episode needs no other code.

use std::sync::Arc;

use anyhow::Context;

use super::arbiter::{Arbiter, rule};
use super::controller::{self, Controller, Line};
use super::scribe::Scribe;
use super::seat::Seat;
use super::tools::Toolbox;
use super::worker::{Worker, check_agent_time};
use super::{Flow, end, reporter, services};
use crate::journal::{Event, Phase};
use crate::protocol::contract::Action;
use crate::protocol::ending::Ending;
use crate::util::text::counted;
use crate::workspace::TooLarge;

/// Who plays one episode.
pub struct Cast {
    pub worker: Box<dyn Worker>,
    pub steering: Steering,
    /// A benchmark has none.
    pub arbiter: Option<Arc<dyn Arbiter>>,
}

pub enum Steering {
    None,
    Fixed,
    Controlled { reporter: Option<Box<Seat>>, controller: Box<dyn Controller> },
}

/// Returns only by a [`super::Break`].
pub async fn play(scribe: &mut Scribe<'_>, cast: &Cast, tools: &Toolbox<'_>) -> Flow<std::convert::Infallible> {
    let arbiter = cast.arbiter.as_deref();
    loop {
        if let Some(arbiter) = arbiter {
            send_back_if_too_large(scribe, tools).await?;
            arbiter.allow(scribe.episode()?).await?;
        }
        match (scribe.episode()?.phase, &cast.steering) {
            (Phase::Assigning, steering) => assign(scribe, !matches!(steering, Steering::None)).await?,
            (Phase::Working, _) => work(scribe, cast, tools).await?,
            (Phase::HandedBack, Steering::None) => return end(Ending::Finished, ""),
            (Phase::HandedBack, _) => {
                allow_another_cycle(scribe)?;
                match tools.control_point(scribe.rules.is_forkable).await {
                    Err(error) if error.is::<TooLarge>() => {
                        return end(Ending::WorkspaceTooLarge, format!("{error:#}"));
                    }
                    state => scribe.record(Event::ControlPoint { state: state? }).await?,
                }
            }
            (Phase::Reporting, Steering::Controlled { reporter, .. }) => {
                reporter::report(scribe, reporter.as_deref(), tools.read_only()).await?;
            }
            (Phase::Deciding, Steering::Controlled { controller, .. }) => {
                let briefing = scribe.episode()?.briefing(scribe.limits());
                if briefing.unread_reply().is_none() {
                    check_control_clock(scribe)?;
                }
                let answer = controller.decide(briefing, Line::to(scribe)).await;
                rule(scribe, arbiter, answer, tools.sandbox()).await?;
            }
            (Phase::Reporting | Phase::Deciding, _) => {
                let contract = controller::fixed(scribe.episode()?, scribe.prompts())?;
                rule(scribe, arbiter, Ok(contract), tools.sandbox()).await?;
            }
            (Phase::Ended, _) => None.context("the episode has already ended")?,
        }
    }
}

async fn work(scribe: &mut Scribe<'_>, cast: &Cast, tools: &Toolbox<'_>) -> Flow {
    if scribe.rules.conditions.worker.is_real() {
        services::tell_of_losses(scribe)?;
    }
    cast.worker.work(scribe, tools).await?;
    Ok(services::note_now(scribe, tools.sandbox()).await?)
}

/// In a benchmark such files are the Worker's failure. In a drive it is the work that matters.
async fn send_back_if_too_large(scribe: &mut Scribe<'_>, tools: &Toolbox<'_>) -> Flow {
    if scribe.episode()?.phase != Phase::HandedBack {
        return Ok(());
    }
    match tools.control_point(false).await {
        Err(error) if error.is::<TooLarge>() => {
            let notice = format!("Your work cannot be saved: {error:#}. Remove that, and hand back again.").into();
            Ok(scribe.record(Event::SentBack { notice }).await?)
        }
        saved => Ok(saved.map(drop)?),
    }
}

async fn assign(scribe: &mut Scribe<'_>, is_controlled: bool) -> Flow {
    let episode = scribe.episode()?;
    let text = match episode.decisions().next_back() {
        None => scribe.prompts().opening(is_controlled, scribe.budget()?)?,
        Some(contract) if contract.action() == Action::Stop => return end(Ending::Stopped, ""),
        Some(contract) => scribe.prompts().assignment(&episode.task, contract, scribe.budget()?)?,
    };
    Ok(scribe.record(Event::Assigned { text }).await?)
}

fn allow_another_cycle(scribe: &Scribe<'_>) -> Flow {
    let cycles = scribe.episode()?.cycles.len();
    check_agent_time(scribe.episode()?)?;
    if scribe.budget()?.left == 0 {
        return end(Ending::OutOfTurns, "the Worker handed back on its last turn");
    }
    if cycles >= scribe.limits().max_cycles as usize {
        return end(Ending::OutOfCycles, format!("no stop in {}", counted(cycles, "cycle")));
    }
    check_control_clock(scribe)
}

fn check_control_clock(scribe: &Scribe<'_>) -> Flow {
    let (meters, limit) = (&scribe.episode()?.meters, scribe.limits().max_control_seconds);
    if meters.reporter.millis.saturating_add(meters.controller.millis) / 1000 >= limit.into() {
        return end(Ending::OutOfTime, format!("the Reporter and the Controller used their {limit} s"));
    }
    Ok(())
}
