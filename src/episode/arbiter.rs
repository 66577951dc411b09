//! What stands over the Controller when a run is no benchmark: it may end the episode, or send a decision back.

use async_trait::async_trait;

use super::scribe::Scribe;
use super::{Break, Flow};
use crate::journal::{Episode, Event, Rebuff};
use crate::protocol::contract::Contract;
use crate::protocol::ending::Ending;
use crate::protocol::prompts::Remark;
use crate::sandbox::Sandbox;

/// In one cycle. After that, an invalid reply ends the episode as it would in a benchmark.
const MAX_INVALID_REPLIES: usize = 3;

#[async_trait]
pub trait Arbiter: Send + Sync {
    /// Before each phase.
    async fn allow(&self, episode: &Episode) -> Flow;

    async fn review(&self, episode: &Episode, proposal: Contract, sandbox: &dyn Sandbox) -> Flow<Ruling>;
}

/// The Controller hears each remark. With no Contract, it is asked again.
pub struct Ruling {
    pub remarks: Vec<(Rebuff, Remark)>,
    pub contract: Option<Contract>,
}

/// Records what comes of a Controller's answer.
pub async fn rule(
    scribe: &mut Scribe<'_>,
    arbiter: Option<&dyn Arbiter>,
    answer: Flow<Contract>,
    sandbox: &dyn Sandbox,
) -> Flow {
    let episode = scribe.episode()?;
    let ruling = match (arbiter, answer) {
        (Some(arbiter), Ok(proposal)) => arbiter.review(episode, proposal, sandbox).await?,
        (Some(_), Err(Break::Ended(Ending::InvalidContract | Ending::ControllerOutputCap, cause)))
            if episode.rebuffs(Rebuff::Invalid) + 1 < MAX_INVALID_REPLIES =>
        {
            Ruling { remarks: vec![(Rebuff::Invalid, Remark::Invalid { cause })], contract: None }
        }
        (_, answer) => Ruling { remarks: Vec::new(), contract: Some(answer?) },
    };
    for (reason, remark) in ruling.remarks {
        let notice = scribe.prompts().remark(&remark)?;
        scribe.note(&Event::TurnedBack { reason, notice })?;
    }
    if let Some(contract) = ruling.contract {
        scribe.record(Event::Decided { contract }).await?;
    }
    Ok(())
}
