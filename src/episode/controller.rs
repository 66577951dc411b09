//! Controllers. A Controller gets its input and a way to call its model, and can reach nothing else.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::context::RunContext;
use super::role_model::{ConversationView, RoleModel};
use super::{LoopResult, end};
use crate::journal::{Call, Episode, Event};
use crate::protocol::contract::Contract;
use crate::protocol::controller_input::ControllerInput;
use crate::protocol::ending::Ending;
use crate::protocol::message::{Reply, Role};
use crate::protocol::prompts::{PromptError, Prompts};
use crate::protocol::turn::{hand_back_text, signals_completion};

#[async_trait]
pub trait Controller: Send + Sync {
    async fn decide(&self, input: ControllerInput, calls: ControllerCalls<'_, '_>) -> LoopResult<Contract>;
}

/// Lets a Controller make a recorded model call, without showing it the episode.
pub struct ControllerCalls<'a, 'b>(&'a mut RunContext<'b>);

impl<'a, 'b> ControllerCalls<'a, 'b> {
    pub(super) fn to(context: &'a mut RunContext<'b>) -> Self {
        Self(context)
    }

    async fn ask(&mut self, role_model: &RoleModel, input: &ControllerInput) -> LoopResult<Arc<Reply>> {
        let prompts = self.0.prompts();
        let view = ConversationView {
            units: input.rounds.len(),
            render: &|_, compaction| input.conversation(prompts, compaction),
        };
        role_model.ask(self.0, view, &mut <_>::default()).await
    }

    pub(super) fn seed(&self) -> LoopResult<u32> {
        Ok(self.0.seed(Role::Controller)?)
    }

    /// Records a reply that no model wrote.
    pub(super) async fn answer(&mut self, reply: Reply, took: Duration) -> LoopResult<Arc<Reply>> {
        let reply = Arc::new(reply);
        let call = Call { millis: took.as_millis() as u64, ..Call::default() };
        self.0.record(Event::Replied { role: Role::Controller, reply: reply.clone(), call }).await?;
        Ok(reply)
    }
}

#[async_trait]
impl Controller for RoleModel {
    async fn decide(&self, input: ControllerInput, mut calls: ControllerCalls<'_, '_>) -> LoopResult<Contract> {
        let reply = match input.unread_reply() {
            Some(reply) => reply,
            None => calls.ask(self, &input).await?,
        };
        read(&input, &reply)
    }
}

pub(super) fn read(input: &ControllerInput, reply: &Reply) -> LoopResult<Contract> {
    if reply.cut_off {
        return end(Ending::ControllerOutputCap, "the output cap cut the Controller's reply");
    }
    input.read_contract(&reply.text).or_else(|invalid| end(Ending::InvalidContract, invalid))
}

/// Fixed control: the same assignment again, until the Worker signals. The orientation's signal does not count.
pub fn fixed(episode: &Episode, prompts: &Prompts) -> Result<Contract, PromptError> {
    let has_signalled =
        episode.worker.turns().next_back().is_some_and(|turn| signals_completion(&hand_back_text(&turn.reply)));
    if has_signalled && episode.cycles.len() > episode.reopened_after + 1 {
        return Ok(Contract::stop("The Worker signalled that the task is complete."));
    }
    prompts.fixed_contract()
}
