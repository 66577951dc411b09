//! An agent as a model. Each answer is a new process with no tools, in an empty folder, that is shown the conversation
//! as text. A role that has tools, as the Reporter has, asks for them in its answer, and the harness runs them.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::InstalledAgent;
use super::event::{AgentEvent, AgentFault, TurnEnd};
use super::invocation::SHELL;
use super::job::{Job, JobKind, host_shell};
use super::process::LineProcess;
use crate::model::{Answer, CallHooks, Fault, Model, Request};
use crate::protocol::message::{Conversation, Entry, Reply, ToolCall};
use crate::protocol::money::Usage;
use crate::sandbox::Process;
use crate::util::disk::Scratch;
use crate::util::stopwatch::Stopwatch;
use crate::util::text::one_line;

const TOOLS_PROMPT: &str = include_str!("../../../prompts/agent/tools.md");
const LEAD: &str =
    "These are the messages of our conversation so far. Answer with your next message, and nothing else.";
/// How many opening braces are tried as the start of a tool call.
const MAX_CALL_STARTS: usize = 100;

/// What one process has said and used.
#[derive(Default)]
struct Heard {
    text: String,
    usage: Option<Usage>,
    version: Option<String>,
    is_withheld: bool,
}

#[async_trait]
impl Model for InstalledAgent {
    async fn complete(&self, request: Request<'_>, hooks: &mut dyn CallHooks) -> Result<Answer, Fault> {
        let unavailable = |error: anyhow::Error| Fault::Unavailable(format!("{}: {error:#}", self.name));
        let (system, prompt) = (system_prompt(request), transcribe(request.conversation));
        let mut retries = self.retries();
        loop {
            let lock = self.lock_login().await.map_err(unavailable)?;
            if !hooks.may_start() {
                return Err(Fault::Withheld);
            }
            let scratch = Scratch::new().map_err(unavailable)?;
            let mut shell = self.start_shell(scratch.path()).map_err(unavailable)?;
            let job = Job { prompt: &prompt, kind: JobKind::Answer { system: &system, scratch: scratch.path() } };
            let started = Stopwatch::start();
            let mut heard = Heard::default();
            let end = self.listen(&mut shell, &job, &mut heard, hooks).await.map_err(unavailable)?;
            let millis = started.millis();
            let errors = shell.close().await;
            drop(lock);
            let fault = match (end, heard.usage) {
                (Ok(end), Some(usage)) => {
                    let mut reply = reply_of(&self.secrets.redact(heard.text.trim()), !request.tools.is_empty());
                    reply.cut_off = matches!(end, TurnEnd::Unfinished(_));
                    let version = heard.version.map(|version| one_line(&version, 200));
                    return Ok(Answer { reply, usage, millis, sent: Map::new(), version });
                }
                (Ok(_), None) => AgentFault::Failed("it called no model".into()),
                (Err(fault), _) => fault,
            };
            let cause = match &fault {
                AgentFault::Provider(failure) => self.cause_of(failure),
                other => self
                    .secrets
                    .redact_error(&format!("{} {other}; its standard error ends: {errors}", self.name))
                    .into_owned(),
            };
            hooks.failed(&cause, heard.usage);
            match fault {
                _ if heard.is_withheld => return Err(Fault::Withheld),
                AgentFault::Provider(failure) => retries.wait_after(&failure).await?,
                _ => return Err(Fault::Unavailable(cause)),
            }
        }
    }
}

impl InstalledAgent {
    fn start_shell(&self, scratch: &Path) -> Result<LineProcess> {
        let empty = scratch.join("empty");
        std::fs::create_dir(&empty)?;
        let mut command = tokio::process::Command::from(host_shell(SHELL, &empty, self.login().is_some()));
        command.envs(self.shell_variables()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Process::start(command).context("cannot run bash").map(LineProcess::of)
    }

    async fn listen(
        &self,
        shell: &mut LineProcess,
        job: &Job<'_>,
        heard: &mut Heard,
        hooks: &mut dyn CallHooks,
    ) -> Result<Result<TurnEnd, AgentFault>> {
        let mut invocation = self.invoke(shell, job)?;
        let deadline = Instant::now() + self.retry_policy.deadline;
        let end = loop {
            match invocation.next(shell, deadline).await {
                Ok(AgentEvent::Ended(end)) => break Ok(end),
                Ok(event) => heard.add(event, hooks),
                Err(fault) => break Err(fault),
            }
        };
        invocation.finish().await.into_iter().for_each(|bill| heard.add(bill, hooks));
        Ok(end)
    }
}

impl Heard {
    fn add(&mut self, event: AgentEvent, hooks: &mut dyn CallHooks) {
        match event {
            AgentEvent::Said(text) => self.text += &text,
            AgentEvent::CallWaits(admission) if hooks.may_start() => admission.send(()).unwrap_or_default(),
            AgentEvent::CallWaits(_) => self.is_withheld = true,
            AgentEvent::Billed { usage, version, .. } => {
                self.usage = Some(self.usage.map_or(usage, |before| before.with_call(usage)));
                self.version = version.or(self.version.take());
            }
            AgentEvent::CallFailed { cause, usage } => hooks.failed(&cause, Some(usage)),
            AgentEvent::ToolCall(_) | AgentEvent::Conversation(_) | AgentEvent::Other | AgentEvent::Ended(_) => {}
        }
    }
}

fn system_prompt(Request { conversation, tools, .. }: Request<'_>) -> String {
    let lines = tools.iter().map(|tool| {
        format!("\n{}", json!({"name": tool.name, "description": tool.description, "arguments": tool.parameters}))
    });
    match String::from_iter(lines) {
        lines if lines.is_empty() => conversation.system.to_string(),
        lines => format!("{}\n\n{TOOLS_PROMPT}{lines}", conversation.system),
    }
}

fn transcribe(conversation: &Conversation) -> String {
    let mut text = LEAD.to_owned();
    let mut add = |from: &str, body: &str| {
        // What a message quotes cannot end it.
        text += &format!("\n\n<message from=\"{from}\">\n{}\n</message>", body.replace("</message", "<\\/message"));
    };
    for entry in &conversation.entries {
        let Entry::Turn(turn) = entry else {
            add("user", &entry.user_parts().join("\n\n"));
            continue;
        };
        if turn.reply.calls.is_empty() {
            add("you", turn.reply.replayable_text());
        }
        for (call, result) in turn.interactions() {
            add("you", &format!(r#"{{"tool": {}, "arguments": {}}}"#, json!(call.name), call.replayable_arguments()));
            add("tool", result);
        }
    }
    text
}

/// A model may put words or a code fence around its call.
fn reply_of(text: &str, has_tools: bool) -> Reply {
    #[derive(Deserialize)]
    struct WrittenCall {
        tool: String,
        #[serde(default)]
        arguments: Map<String, Value>,
    }
    let call_at = |(start, _)| serde_json::Deserializer::from_str(text.get(start..)?).into_iter().next()?.ok();
    match text.match_indices('{').take(MAX_CALL_STARTS).filter(|_| has_tools).find_map(call_at) {
        Some(WrittenCall { tool, arguments }) => {
            let call = ToolCall::new(String::new(), tool, Value::from(arguments).to_string());
            Reply { calls: vec![call], ..Reply::default() }
        }
        None => Reply { has_unparsed_call: has_tools && text.contains("\"tool\""), ..Reply::saying(text) },
    }
}
