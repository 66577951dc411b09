//! One run of a program, as a stream of events: its own, and the gateway's about its calls.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::event::{AgentEvent, AgentFault, TurnEnd};
use super::gateway::{CallEvent, Pass};
use super::job::{CATALOGUE_FILE, Job, JobKind, PROMPT_FILE, SYSTEM_FILE, Script, StateFolder};
use super::login::{self, Login, REPLACED_STATUS};
use super::process::LineProcess;
use super::reader::{ProgramExit, Reader};
use super::{InstalledAgent, ModelAccess, claude, codex};
use crate::model::failure::{FailureKind, RequestFailure};
use crate::protocol::names::AgentKind;
use crate::sandbox::{Command, Sandbox, Variables};

/// Runs each script that it is sent, and writes an [`ProgramExit`] after it. It outlives the program, and so do the servers
/// that a Worker has started.
pub const SHELL: &str = r#"while IFS= read -r -d '' job; do
(eval "$job") </dev/null
printf '\n{"looparena_exit":%d,%s}\n' $? "$(LC_ALL=C date '+"today":"%b %d %Y","zone":"%z"')"
done"#;

const LOOK_UP_TIME: Duration = Duration::from_secs(30);
const LOGIN_POLL: Duration = Duration::from_secs(1);

pub struct Invocation {
    agent: InstalledAgent,
    reader: Box<dyn Reader>,
    pass: Option<Pass>,
    ready: VecDeque<AgentEvent>,
    /// Why the latest call failed, if it did. The gateway knows more of that than the program tells.
    last_failure: Option<RequestFailure>,
    /// Of the login's file, when the sandbox mounted it.
    login_inode: Option<u64>,
    /// The start of its script, which says where its files are.
    preamble: Script,
    exit: Option<ProgramExit>,
}

impl InstalledAgent {
    /// The variables for the [`SHELL`].
    pub fn shell_variables(&self) -> Variables {
        self.login().and_then(Login::token_variable).into_iter().collect()
    }

    /// Starts the program in a process that runs the [`SHELL`].
    pub fn invoke(&self, shell: &LineProcess, job: &Job<'_>) -> Result<Invocation> {
        let folder = job.kind.folder();
        let mut script = Script::in_folder(self.installation.kind, &folder);
        let pass = match &self.access {
            ModelAccess::Key(gateway, upstream) => {
                Some(gateway.issue(upstream.clone(), matches!(job.kind, JobKind::Work { .. }))?)
            }
            ModelAccess::Login(login) => {
                login.hand_to(&mut script, &folder);
                None
            }
        };
        // Claude Code takes a prompt that starts with a slash for a command, and calls no model.
        let lead = if job.prompt.trim_start().starts_with('/') { "Message:\n\n" } else { "" };
        let prompt = format!("{lead}{}", job.prompt.replace('\0', "\u{fffd}"));
        let input = match job.kind {
            JobKind::Work { .. } => format!("printf %s {}", Command::quote(prompt)),
            JobKind::Answer { system, scratch } => {
                let catalogue = self.catalogue_entry.as_ref().map(|entry| entry.without_tools()).unwrap_or_default();
                for (name, text) in [(SYSTEM_FILE, system), (PROMPT_FILE, &prompt), (CATALOGUE_FILE, &catalogue)] {
                    std::fs::write(scratch.join(name), text).context("cannot write an agent's prompt")?;
                }
                format!("cat {}", Command::quote(scratch.join(PROMPT_FILE)))
            }
        };
        let (arguments, reader): (_, Box<dyn Reader>) = match self.installation.kind {
            AgentKind::ClaudeCode => (
                claude::arguments(self, &job.kind, pass.as_ref(), &mut script),
                Box::new(claude::ClaudeReader::new(self, &job.kind)),
            ),
            AgentKind::Codex => (
                codex::arguments(self, &job.kind, pass.as_ref(), &mut script),
                Box::new(codex::CodexReader::new(self, &job.kind)),
            ),
        };
        let login_inode = self.login().and_then(|login| login.inode(&folder));
        let preamble = script.clone();
        shell.send(script.running(&self.installation.program, &arguments, Some(&input)) + "\0");
        Ok(Invocation {
            agent: self.clone(),
            reader,
            pass,
            ready: VecDeque::new(),
            last_failure: None,
            login_inode,
            preamble,
            exit: None,
        })
    }
}

impl Invocation {
    pub async fn next(&mut self, shell: &mut LineProcess, deadline: Instant) -> Result<AgentEvent, AgentFault> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                if matches!(event, AgentEvent::Billed { .. }) {
                    self.agent.is_reached.store(true, Ordering::Relaxed);
                    self.agent.health.note_answer();
                }
                return Ok(event);
            }
            if let Some(exit) = self.exit.clone() {
                if let Some(call) = self.pass.as_mut().and_then(Pass::next_if_any) {
                    self.add_call(call);
                    continue;
                }
                return self.outcome(&exit).map(AgentEvent::Ended);
            }
            // A refresh that went to the older file would be lost to the user.
            if self.login_inode.is_some() && self.current_login_inode() != self.login_inode {
                return Err(AgentFault::LoginReplaced);
            }
            // A tool's result comes before the call that follows it, so that a limit on turns can still refuse that.
            tokio::select! {
                biased;
                line = shell.next_line(deadline) => self.add_line(&line?, shell)?,
                Some(call) = async { self.pass.as_mut()?.next().await } => self.add_call(call),
                () = sleep(LOGIN_POLL), if self.login_inode.is_some() => {}
            }
        }
    }

    /// What could not be looked up now is billed with the next total.
    pub async fn look_up_cost(&mut self, sandbox: &dyn Sandbox) -> Vec<AgentEvent> {
        let Some(command) = self.reader.usage_command() else { return Vec::new() };
        let output = sandbox.exec(&Command::new(self.preamble.followed_by(&command), LOOK_UP_TIME)).await;
        output.map(|output| self.reader.read_usage(&output.text)).unwrap_or_default()
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    fn current_login_inode(&self) -> Option<u64> {
        self.agent.login()?.inode(&StateFolder::Sandbox)
    }

    fn add_line(&mut self, line: &str, shell: &LineProcess) -> Result<(), AgentFault> {
        let line = if self.pass.is_none() { login::without_tokens(line) } else { line.into() };
        match serde_json::from_str::<Value>(&line) {
            Ok(event) if event.get("looparena_exit").is_some() => self.exit = serde_json::from_value(event).ok(),
            Ok(event) if event.is_object() => {
                self.reader.read(event, &mut self.ready)?;
                if self.ready.is_empty() {
                    self.ready.push_back(AgentEvent::Other);
                }
            }
            _ => shell.note_stray(&line),
        }
        Ok(())
    }

    fn add_call(&mut self, call: CallEvent) {
        match call {
            CallEvent::Waits(admission) => self.ready.push_back(AgentEvent::CallWaits(admission)),
            CallEvent::Answered { model, usage, version } => {
                self.last_failure = None;
                self.ready.push_back(AgentEvent::Billed {
                    usage: self.agent.priced(usage, &model),
                    version,
                    kept: None,
                });
            }
            CallEvent::Failed { model, usage, failure, is_from_server } => {
                self.agent.is_reached.fetch_or(is_from_server, Ordering::Relaxed);
                let cause = self.agent.cause_of(&failure);
                let usage = usage.map(|usage| self.agent.priced(usage, &model));
                self.ready.extend(usage.map(|usage| AgentEvent::CallFailed { cause, usage }));
                self.last_failure = Some(failure);
            }
        }
    }

    fn outcome(&mut self, exit: &ProgramExit) -> Result<TurnEnd, AgentFault> {
        match self.reader.outcome(exit) {
            Err(_) if exit.status == REPLACED_STATUS && self.login_inode.is_some() => Err(AgentFault::LoginReplaced),
            Err(AgentFault::Provider(own)) => {
                let knows_reset = own.kind == FailureKind::NoQuota && own.wait.is_some();
                Err(AgentFault::Provider(self.last_failure.take().filter(|_| !knows_reset).unwrap_or(own)))
            }
            other => other,
        }
    }

    /// Cuts off the calls that are under way, and gives what is still to be billed.
    pub async fn finish(mut self) -> Vec<AgentEvent> {
        if let Some(pass) = self.pass.take() {
            pass.revoke().await.into_iter().for_each(|call| self.add_call(call));
        }
        let is_bill = |event: &AgentEvent| matches!(event, AgentEvent::Billed { .. } | AgentEvent::CallFailed { .. });
        self.ready.into_iter().filter(is_bill).collect()
    }
}
