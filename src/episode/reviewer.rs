//! What stands over the Controller when a run is no benchmark: it may end the episode, or send a decision back.

use async_trait::async_trait;

use super::context::RunContext;
use super::{LoopExit, LoopResult};
use crate::journal::{Episode, Event, RejectReason};
use crate::protocol::contract::Contract;
use crate::protocol::ending::Ending;
use crate::protocol::prompts::Remark;
use crate::sandbox::Sandbox;

/// In one cycle. After that, an invalid reply ends the episode as it would in a benchmark.
const MAX_INVALID_REPLIES: usize = 3;

#[async_trait]
pub trait Reviewer: Send + Sync {
    /// Before each phase.
    async fn allow(&self, episode: &Episode) -> LoopResult;

    async fn review(&self, episode: &Episode, proposal: Contract, sandbox: &dyn Sandbox) -> LoopResult<Review>;
}

/// The Controller hears each remark. With no Contract, it is asked again.
pub struct Review {
    pub remarks: Vec<(RejectReason, Remark)>,
    pub contract: Option<Contract>,
}

/// Records what comes of a Controller's answer.
pub async fn rule(
    context: &mut RunContext<'_>,
    reviewer: Option<&dyn Reviewer>,
    answer: LoopResult<Contract>,
    sandbox: &dyn Sandbox,
) -> LoopResult {
    let episode = context.episode()?;
    let review = match (reviewer, answer) {
        (Some(reviewer), Ok(proposal)) => reviewer.review(episode, proposal, sandbox).await?,
        (Some(_), Err(LoopExit::Ended(Ending::InvalidContract | Ending::ControllerOutputCap, cause)))
            if episode.rejections(RejectReason::Invalid) + 1 < MAX_INVALID_REPLIES =>
        {
            Review { remarks: vec![(RejectReason::Invalid, Remark::Invalid { cause })], contract: None }
        }
        (_, answer) => Review { remarks: Vec::new(), contract: Some(answer?) },
    };
    for (reason, remark) in review.remarks {
        let notice = context.prompts().remark(&remark)?;
        context.note(&Event::TurnedBack { reason, notice })?;
    }
    if let Some(contract) = review.contract {
        context.record(Event::Decided { contract }).await?;
    }
    Ok(())
}
