//! A Controller that is the user's program: JSON on its standard input, and a Contract on its standard output.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tracing::{debug, warn};

use super::controller::{self, Controller, ControllerCalls};
use super::{LoopExit, LoopResult, Suspension};
use crate::plan::{FileHashes, ProgramFiles, ProgramOutputs, changed_files, is_script, rehash};
use crate::protocol::additions::{Additions, CheckResult, Money, TeamMember, TurnSpan};
use crate::protocol::contract::{Action, Contract};
use crate::protocol::controller_input::ControllerInput;
use crate::protocol::ending::Unscored;
use crate::protocol::limits::TurnBudget;
use crate::protocol::message::{Reasoning, Reply, Thought, Turn};
use crate::protocol::packet::Packet;
use crate::protocol::report::Sections;
use crate::util::disk;
use crate::util::process_group::ProcessGroup;
use crate::util::stopwatch::Stopwatch;
use crate::util::text::{is_blank, tail, tail_line};

/// The version of the input, which `schemas/controller-input.schema.json` describes.
const FORMAT: u32 = 1;
/// The limit on each of the program's two output streams.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
const KEPT_ERROR_BYTES: usize = 16 << 10;

pub struct CommandController {
    /// Run with `sh -c`.
    pub command: String,
    /// The working folder in which the user named the command, so that a resume from another folder finds it.
    pub dir: PathBuf,
    pub files: ProgramFiles,
    pub outputs: ProgramOutputs,
    pub timeout: Duration,
}

#[derive(Serialize)]
struct Input<'a> {
    format: u32,
    task: &'a str,
    seed: u32,
    packet: PacketView<'a>,
    history: Vec<EarlierCycle<'a>>,
    /// In a drive: why an answer to this Packet was rejected, and what the user has added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<&'a str>,
}

#[derive(Serialize)]
struct EarlierCycle<'a> {
    packet: PacketView<'a>,
    contract: &'a Contract,
}

#[derive(Serialize)]
struct PacketView<'a> {
    previous_action: Option<Action>,
    report: Option<&'a Sections>,
    evidence: Vec<TurnView<'a>>,
    budget: TurnBudget,
    /// Each of these is there only if the method has its option.
    #[serde(skip_serializing_if = "Option::is_none")]
    checks: Option<&'a [CheckResult]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    money: Option<Money>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    team: &'a [TeamMember],
    #[serde(skip_serializing_if = "Option::is_none")]
    turns_by: Option<&'a [TurnSpan]>,
}

#[derive(Serialize)]
struct TurnView<'a> {
    turn: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    worker: Option<&'a str>,
    text: &'a str,
    calls: Vec<CallView<'a>>,
}

#[derive(Serialize)]
struct CallView<'a> {
    name: &'a str,
    arguments: &'a str,
    result: &'a str,
}

impl<'a> PacketView<'a> {
    fn of(packet: &'a Packet) -> Self {
        let Additions { briefing, checks, turns_by } = &packet.additions;
        let turn = |(number, turn): &'a (u32, Turn)| {
            let calls = turn.interactions();
            let calls = calls.map(|(call, result)| CallView { name: &call.name, arguments: &call.arguments, result });
            let worker = turns_by.iter().find(|span| span.last >= *number).map(|span| span.worker.as_str());
            TurnView { turn: *number, worker, text: turn.reply.visible_text(), calls: calls.collect() }
        };
        Self {
            previous_action: packet.previous_action,
            report: packet.report.as_ref(),
            evidence: packet.evidence.iter().map(turn).collect(),
            budget: packet.budget,
            checks: briefing.takes_checks.then_some(checks),
            money: briefing.money,
            team: &briefing.team,
            turns_by: (!briefing.team.is_empty()).then_some(turns_by),
        }
    }
}

fn input(controller_input: &ControllerInput, seed: u32) -> Result<Vec<u8>> {
    let (latest, earlier) = controller_input.rounds.split_last().context("there is no Packet")?;
    let history = earlier.iter().filter_map(|round| {
        Some(EarlierCycle { packet: PacketView::of(&round.packet), contract: round.contract.as_ref()? })
    });
    let packet = PacketView::of(&latest.packet);
    let remarks = latest.exchange.iter().flat_map(|entry| entry.user_parts()).map(|text| &**text).collect();
    let input =
        Input { format: FORMAT, task: &controller_input.task, seed, packet, history: history.collect(), remarks };
    Ok((serde_json::to_string(&input)? + "\n").into_bytes())
}

#[async_trait]
impl Controller for CommandController {
    async fn decide(
        &self,
        controller_input: ControllerInput,
        mut calls: ControllerCalls<'_, '_>,
    ) -> LoopResult<Contract> {
        let reply = match controller_input.unread_reply() {
            Some(reply) => reply,
            None => {
                let started = Stopwatch::start();
                // A crash is not a decision. The run is suspended until the program is fixed, and keeps its turns.
                let unscored = |error: anyhow::Error| {
                    LoopExit::Suspended(Suspension::new(
                        Unscored::ProviderError,
                        error.context(format!("cmd:{}", self.command)),
                    ))
                };
                let reply = self.run_unchanged(input(&controller_input, calls.seed()?)?).await.map_err(unscored)?;
                calls.answer(reply, Duration::from_millis(started.millis())).await?
            }
        };
        controller::read(&controller_input, &reply)
    }
}

impl CommandController {
    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(&self.dir);
        shell
    }

    /// Catches a mistyped program before any model call. A command that starts with shell syntax is not checked.
    pub async fn check(&self) -> Result<()> {
        let name = self.command.split_whitespace().next().unwrap_or_default();
        if name.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c)) {
            let found = self.shell(r#"command -v "$0""#).arg(name).stdin(Stdio::null()).output().await?;
            ensure!(
                found.status.success(),
                "cmd:{}: there is no program {name} to run; check its name and your PATH",
                self.command
            );
        }
        Ok(())
    }

    /// Refuses a script that has been edited, and notes which of its other files the program writes.
    async fn run_unchanged(&self, input: Vec<u8>) -> Result<Reply> {
        let planned = self.files.inputs(&self.outputs);
        let mut before = self.rehash(planned.clone()).await?;
        let edited = changed_files(&planned, &before).into_iter().find(|name| is_script(name, &self.dir));
        if let Some(name) = edited {
            bail!("{name} has changed since the panel began; restore it, and resume");
        }
        before.retain(|name, _| !is_script(name, &self.dir));
        let reply = self.run(input).await;
        for name in changed_files(&before, &self.rehash(before.clone()).await?) {
            if self.outputs.add(&name)? {
                warn!("{name} changed while cmd:{} ran, so it is taken for that program's output", self.command);
            }
        }
        reply
    }

    async fn rehash(&self, files: FileHashes) -> Result<FileHashes> {
        let dir = self.dir.clone();
        disk::blocking(move || Ok(rehash(&files, &dir))).await
    }

    async fn run(&self, input: Vec<u8>) -> Result<Reply> {
        let mut shell = self.shell(&self.command);
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let group = ProcessGroup::for_command(&mut shell).context("cannot start it")?;
        let mut child = shell.spawn().context("cannot start it")?;
        debug!(command = self.command, dir = ?self.dir, pid = child.id(), "the Controller's program started");
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        // A program is free not to read its input.
        let write = async { stdin?.write_all(&input).await.ok() };
        let wait = async {
            let status = child.wait().await;
            // Any process that the program left running would hold the pipes open.
            drop(group);
            status
        };
        let exchange = async { tokio::join!(write, read(stdout), read(stderr), wait) };
        let (_, text, errors, status) = tokio::time::timeout(self.timeout, exchange)
            .await
            .map_err(|_| anyhow!("no Contract in {} s; see --request-timeout", self.timeout.as_secs_f64()))?;
        let text = text?;
        let errors = errors?;
        let status = status?;
        debug!(%status, output_bytes = text.len(), error_bytes = errors.len(), "the Controller's program exited");
        let cut_off = text.len() > MAX_OUTPUT_BYTES;
        ensure!(status.success() || cut_off, "it failed ({status}): {}", tail_line(&errors, 600));
        let thought = Thought::Reasoning(tail(&errors, KEPT_ERROR_BYTES).to_owned());
        let reasoning = (!is_blank(&errors)).then(|| Reasoning { origin: "standard error".into(), thought });
        Ok(Reply { text, reasoning, cut_off, ..Reply::default() })
    }
}

/// Closes the pipe one byte past the limit, which ends a program that would print for ever.
async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut bytes = Vec::new();
    pipe.context("no pipe")?.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
