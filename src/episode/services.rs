//! Keeps the journal, and the Worker, up to date with what runs in the sandbox and what it was refused.

use anyhow::Result;

use super::context::RunContext;
use crate::journal::{Event, Setback};
use crate::net::Refusal;
use crate::protocol::services::Services;
use crate::sandbox::Sandbox;
use crate::util::text::{Text, one_line};

pub(super) const RECALL: &str = "Your work had ended, and has not been tested yet. Bring back what it needs and no longer has, \
    change nothing else, and hand back.";

/// Records the services, if they differ from those in the journal.
pub fn note(context: &mut RunContext<'_>, services: Services) -> Result<()> {
    match context.episode()?.services.running == services {
        true => Ok(()),
        false => context.note(&Event::ServicesChanged { services }),
    }
}

pub async fn note_now(context: &mut RunContext<'_>, sandbox: &dyn Sandbox) -> Result<()> {
    note(context, sandbox.services().await?)?;
    note_refusals(context, sandbox).map(drop)
}

pub fn note_refusals(context: &mut RunContext<'_>, sandbox: &dyn Sandbox) -> Result<Vec<Refusal>> {
    let refusals = sandbox.take_refusals();
    if !refusals.is_empty() {
        context.note(&Event::ConnectionsRefused { refusals: refusals.clone() })?;
    }
    Ok(refusals)
}

/// Tells the Worker what an interruption ended or undid, once its last reply has its results.
pub fn notify_of_lost_services(context: &mut RunContext<'_>) -> Result<()> {
    let episode = context.episode()?;
    let setbacks = &episode.setbacks;
    let cause = setbacks.untold.map_or("The sandbox was restarted, with its files", words_for);
    let is_due = setbacks.untold.is_some() || setbacks.is_recall_untold;
    let notice = notice(cause, &episode.services.lost).or_else(|| is_due.then(|| format!("{cause}.").into()));
    let Some(notice) = notice.filter(|_| episode.unsettled.is_none()) else { return Ok(()) };
    let notice = if setbacks.recalled_from.is_some() { format!("{notice}\n\n{RECALL}").into() } else { notice };
    context.note(&Event::ServicesLost { notice })
}

fn words_for(setback: Setback) -> &'static str {
    match setback {
        Setback::SetUpRepeated => {
            "The sandbox was restarted, and the task's set-up ran again to start its servers. That may have undone some \
             of your work, so look, and do again what is missing"
        }
        Setback::ToLastSave => {
            "The sandbox was lost, and is as it was when last saved. Your latest work is not in it, so look, and do again \
             what is missing"
        }
        Setback::ToStart => {
            "The sandbox was lost, and is as it was when this step began. None of your work on the step is in it, so do \
             that again"
        }
    }
}

/// For a step's first message: what ran in the step before, and does not now.
pub fn notice_of_new_step(before: &Services, now: &Services) -> Option<Text> {
    let commands = &before.commands - &now.commands;
    notice(
        "This step has a new sandbox, with the files of the last",
        &Services { commands, ports: &before.ports - &now.ports, containers: before.containers.clone() },
    )
}

fn notice(cause: &str, ended: &Services) -> Option<Text> {
    let commands =
        ended.commands.iter().map(|command| format!("\n- `{}`", one_line(command, Services::MAX_COMMAND_BYTES)));
    let ports = ended.ports.iter().map(|port| format!("\n- whatever listened on port {port}"));
    let list: String = commands.chain(ports).collect();
    let mut notice = format!("{cause}.");
    if !ended.containers.is_empty() {
        let names = Vec::from_iter(ended.containers.iter().map(|name| format!("`{name}`"))).join(", ");
        notice += &format!(
            " These services have restarted with their files, but not what they held only in memory: {names}."
        );
    }
    if !list.is_empty() {
        notice += &format!(" These are no longer running; start any that the task needs:{list}");
    }
    (!ended.is_empty()).then(|| notice.into())
}
