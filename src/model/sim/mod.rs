//! Simulated models. Each reply follows from the request, its seed and the reference solution alone.

mod author;
mod controller;
mod reporter;
mod worker;

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde_json::Value;

use super::{Answer, CallHooks, Fault, Model, Request};
use crate::protocol::message::{Reply, Role, ToolCall};
use crate::protocol::money::Usage;
use crate::protocol::names::ModelName;

/// What a simulated Worker says when it believes, rightly or not, that it has finished.
const DONE_CLAIM: &str = "Everything that the task asks for is done.";

/// The path and text of each file that a step's reference solution writes.
pub type Solution = Arc<Vec<(String, String)>>;

enum Simulated {
    Worker(Solution),
    Reporter,
    Trusting,
    Skeptical,
    Author,
}

pub fn model(name: &ModelName, role: Role, solution: Solution) -> Result<Arc<dyn Model>> {
    Ok(Arc::new(match (role, name.model.as_str()) {
        (Role::Worker, "worker") => Simulated::Worker(solution),
        (Role::Reporter, "worker" | "reporter") => Simulated::Reporter,
        (Role::Controller, "trusting") => Simulated::Trusting,
        (Role::Controller, "skeptical") => Simulated::Skeptical,
        (Role::Controller, "author") => Simulated::Author,
        _ => bail!(
            "{name} is not a simulated {role}; there are sim/worker, sim/reporter, \
             the Controllers sim/trusting and sim/skeptical, and sim/author for `type1 build`"
        ),
    }))
}

#[async_trait]
impl Model for Simulated {
    async fn complete(&self, request: Request<'_>, hooks: &mut dyn CallHooks) -> Result<Answer, Fault> {
        if !hooks.may_start() {
            return Err(Fault::Withheld);
        }
        let mut rng = fastrand::Rng::with_seed(request.seed.unwrap_or(0).into());
        let reply = match self {
            Self::Worker(solution) => worker::reply(request.conversation, solution, &mut rng),
            Self::Reporter => reporter::reply(request.conversation),
            Self::Trusting => author::answer_question_or_packet(request.conversation, controller::trusting),
            Self::Skeptical => author::answer_question_or_packet(request.conversation, controller::skeptical),
            Self::Author => author::reply(request.conversation, &mut rng),
        };
        let usage = Usage::estimate(request.size(), reply.size());
        Ok(Answer { reply, usage, millis: 0, sent: <_>::default(), version: None })
    }
}

fn calling(tool: &str, arguments: Value) -> Reply {
    Reply { calls: vec![ToolCall::new(String::new(), tool.into(), arguments.to_string())], ..Reply::default() }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn task_in(text: &str) -> &str {
    between(text, "<overall_repository_task>", "</overall_repository_task>").unwrap_or_default()
}

/// A section of a Worker turn, as it is quoted to the other roles.
struct Quoted<'a> {
    turn: &'a str,
    heading: &'a str,
    body: String,
}

fn quoted_sections<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Quoted<'a>> {
    let mut sections: Vec<Quoted<'_>> = Vec::new();
    for line in lines {
        let label = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        match (label, sections.last_mut()) {
            (Some((turn, heading)), _) => sections.push(Quoted { turn, heading, body: String::new() }),
            (None, Some(section)) => section.body.extend([line.trim(), "\n"]),
            (None, None) => {}
        }
    }
    sections
}
