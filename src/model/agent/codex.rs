//! Codex's command line and events.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::InstalledAgent;
use super::event::{AgentEvent, AgentFault, CallStatus, ToolCallUpdate, TurnEnd};
use super::gateway::Pass;
use super::installation::AgentInstallation;
use super::job::{CATALOGUE_FILE, JobKind, SYSTEM_FILE, Script};
use super::login::NO_RENEWAL_URL;
use super::reader::{ProgramExit, Reader};
use crate::model::failure::{FailureKind, RequestFailure};
use crate::protocol::message::AgentConversation;
use crate::protocol::money::{Price, Usage};
use crate::sandbox::Command;

const SETTINGS: [&str; 10] = [
    "analytics.enabled=false",
    "features.plugins=false",
    "features.apps=false",
    "features.hooks=false",
    "features.image_generation=false",
    "agents.enabled=false",
    "web_search=disabled",
    // The harness hands over a repository's instructions itself, in the same way for every Worker.
    "project_doc_max_bytes=0",
    // A login shell would replace the sandbox's PATH.
    "allow_login_shell=false",
    "cli_auth_credentials_store=file",
];

/// With the catalogue, these leave it no tool and no text but ours.
const WITHOUT_TOOLS: [&str; 10] = [
    "sandbox_mode=read-only",
    "features.shell_tool=false",
    "features.view_image=false",
    "features.goals=false",
    "features.sleep_tool=false",
    "tools.experimental_request_user_input.enabled=false",
    "skills.include_instructions=false",
    "skills.bundled.enabled=false",
    "include_environment_context=false",
    "include_permissions_instructions=false",
];

const PLACEHOLDER_VARIABLE: &str = "LOOPARENA_GATEWAY";
/// The wait for a usage limit whose reset is not given.
const UNSTATED_WAIT: Duration = Duration::from_secs(15 * 60);
/// It gives the time of a reset to the minute.
const MINUTE: Duration = Duration::from_secs(60);

/// What Codex knows of one model, which includes the tools that it gives it.
pub struct CatalogueEntry {
    model: String,
    fields: Map<String, Value>,
}

impl CatalogueEntry {
    /// An empty `model` means Codex's default. One that Codex does not know gets that one's entry.
    pub fn find(installation: &AgentInstallation, model: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Catalogue {
            models: Vec<Map<String, Value>>,
        }
        let unreadable = "cannot read the models that Codex lists; update codex";
        let text = installation.output_of(&["debug", "models", "--bundled"])?;
        let Catalogue { models } = serde_json::from_str(&text).context(unreadable)?;
        let rank = |entry: &Map<String, Value>| {
            let is = |field: &str, value: &str| entry.get(field).is_some_and(|it| it == value);
            (!is("slug", model), !is("visibility", "list"), entry.get("priority").and_then(Value::as_i64))
        };
        let fields = models.into_iter().min_by_key(rank).context(unreadable)?;
        let default = fields.get("slug").and_then(Value::as_str).context(unreadable)?;
        Ok(Self { model: if model.is_empty() { default } else { model }.to_owned(), fields })
    }

    /// A catalogue of this one model. No flag removes the tools that its entry asks for.
    pub fn without_tools(&self) -> String {
        let mut fields = self.fields.clone();
        let emptied = ["tool_mode", "apply_patch_tool_type", "multi_agent_version"].map(|name| (name, Value::Null));
        let set = [
            ("slug", json!(self.model)),
            ("experimental_supported_tools", json!([])),
            ("supports_search_tool", json!(false)),
        ];
        fields.extend(emptied.into_iter().chain(set).map(|(name, value)| (name.to_owned(), value)));
        json!({"models": [fields]}).to_string()
    }
}

fn model_of(agent: &InstalledAgent) -> &str {
    agent.catalogue_entry.as_ref().map_or(&agent.name.model, |entry| &entry.model)
}

pub fn arguments(
    agent: &InstalledAgent,
    job_kind: &JobKind<'_>,
    pass: Option<&Pass>,
    script: &mut Script,
) -> Vec<String> {
    let mut settings = Vec::from(SETTINGS.map(String::from));
    // It ignores OPENAI_BASE_URL and OPENAI_API_KEY, and takes a provider in their place.
    if let Some(pass) = pass {
        script.set(PLACEHOLDER_VARIABLE, &pass.placeholder);
        let retries = agent.own_retries();
        settings.push("model_provider=gateway".into());
        settings.push(format!(
            "model_providers.gateway={{name=\"gateway\",base_url=\"{}/v1\",env_key=\"{PLACEHOLDER_VARIABLE}\",\
             wire_api=\"responses\",request_max_retries=0,stream_max_retries={retries}}}",
            pass.url
        ));
    }
    settings.extend(agent.effort.iter().map(|effort| format!("model_reasoning_effort={}", json!(effort))));
    let mut words = vec!["exec"];
    words.extend(job_kind.conversation().map(|_| "resume"));
    words.extend(["--json", "--skip-git-repo-check", "--ignore-user-config", "--ignore-rules", "-m", model_of(agent)]);
    match job_kind {
        // Its own sandbox would have to start inside ours.
        JobKind::Work { .. } => words.push("--dangerously-bypass-approvals-and-sandbox"),
        JobKind::Answer { scratch, .. } => {
            // A setting that a later version no longer knows must be an error, since it could leave a tool.
            words.extend(["--strict-config", "--ephemeral"]);
            settings.extend(WITHOUT_TOOLS.map(String::from));
            for (name, file) in [("model_instructions_file", SYSTEM_FILE), ("model_catalog_json", CATALOGUE_FILE)] {
                settings.push(format!("{name}={}", json!(scratch.join(file).to_string_lossy())));
            }
        }
    }
    words.extend(settings.iter().flat_map(|setting| ["-c", setting]));
    words.extend(job_kind.conversation().map(|conversation| conversation.id.as_str()));
    words.into_iter().chain(["-"]).map(String::from).collect()
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Event {
    #[serde(rename = "thread.started")]
    ThreadStarted { thread_id: String },
    #[serde(rename = "item.started")]
    ItemStarted { item: Item },
    #[serde(rename = "item.completed")]
    ItemCompleted { item: Item },
    #[serde(rename = "turn.completed")]
    TurnCompleted { usage: ThreadUsage },
    #[serde(rename = "turn.failed")]
    TurnFailed { error: TurnError },
}

#[derive(Deserialize)]
struct Item {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    status: Option<String>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Deserialize)]
struct TurnError {
    message: String,
}

/// The running total of a whole conversation.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ThreadUsage {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

pub struct CodexReader {
    agent: InstalledAgent,
    may_have_tools: bool,
    /// As the journal has it.
    kept: Option<AgentConversation>,
    thread_id: Option<String>,
    /// The message of a turn that failed.
    turn: Option<Result<(), String>>,
}

impl CodexReader {
    pub fn new(agent: &InstalledAgent, job_kind: &JobKind<'_>) -> Self {
        let may_have_tools = matches!(job_kind, JobKind::Work { .. });
        Self {
            agent: agent.clone(),
            may_have_tools,
            kept: job_kind.conversation().cloned(),
            thread_id: None,
            turn: None,
        }
    }

    fn keep(&mut self, counted: Usage) -> Option<AgentConversation> {
        let conversation = AgentConversation { id: self.thread_id.clone()?, counted };
        Some(self.kept.insert(conversation).clone())
    }

    /// With a login, the tokens since the last total. They are of several calls, so no rate for long calls applies.
    fn bill(&mut self, total: &ThreadUsage) -> Vec<AgentEvent> {
        let before = self.kept.as_ref().map(|kept| kept.counted).unwrap_or_default();
        let since = |before: Usage| Usage {
            input: total.input_tokens.saturating_sub(before.input),
            cached: total.cached_input_tokens.saturating_sub(before.cached),
            cache_write: total.cache_write_input_tokens.saturating_sub(before.cache_write),
            output: total.output_tokens.saturating_sub(before.output),
            reasoning: total.reasoning_output_tokens.saturating_sub(before.reasoning),
            ..Usage::default()
        };
        let usage = Usage { estimated: true, ..since(before) };
        if usage.input == 0 {
            return Vec::new();
        }
        let model = model_of(&self.agent).to_owned();
        let price = self.agent.price_of(&model).map(|price| Price { tiers: Vec::new(), ..price });
        let usage = price.map_or(usage, |price| usage.costing(price.of(&usage)));
        vec![AgentEvent::Billed { usage, version: Some(model), kept: self.keep(since(Usage::default())) }]
    }

    fn read_item(&mut self, item: Item, is_over: bool, events: &mut VecDeque<AgentEvent>) -> Result<(), AgentFault> {
        let event = match item.kind.as_str() {
            // An `error` item is only a warning.
            "reasoning" | "error" | "todo_list" => return Ok(()),
            "agent_message" if !is_over => return Ok(()),
            "agent_message" => {
                AgentEvent::Said(format!("{}\n\n", item.fields.get("text").and_then(Value::as_str).unwrap_or_default()))
            }
            kind if !self.may_have_tools => {
                return Err(AgentFault::Failed(format!("it used a tool that it must not have: {kind}")));
            }
            _ => AgentEvent::ToolCall(tool_call(item, is_over)),
        };
        // Only a conversation that a model has answered is sure to hold its prompt.
        if self.kept.is_none() {
            events.extend(self.keep(Usage::default()).map(AgentEvent::Conversation));
        }
        events.push_back(event);
        Ok(())
    }
}

impl Reader for CodexReader {
    fn read(&mut self, event: Value, events: &mut VecDeque<AgentEvent>) -> Result<(), AgentFault> {
        let Ok(event) = serde_json::from_value(event) else { return Ok(()) };
        match event {
            // For some ids that it does not know it starts a new thread, which has not heard the task.
            Event::ThreadStarted { thread_id } if self.kept.as_ref().is_some_and(|kept| kept.id != thread_id) => {
                return Err(AgentFault::ConversationLost);
            }
            Event::ThreadStarted { thread_id } => self.thread_id = Some(thread_id),
            Event::ItemStarted { item } => self.read_item(item, false, events)?,
            Event::ItemCompleted { item } => self.read_item(item, true, events)?,
            Event::TurnCompleted { usage } => {
                if self.agent.login().is_some() {
                    events.extend(self.bill(&usage));
                }
                self.turn = Some(Ok(()));
            }
            Event::TurnFailed { error } => self.turn = Some(Err(error.message)),
        }
        Ok(())
    }

    fn usage_command(&self) -> Option<String> {
        let id = self.thread_id.as_ref().filter(|_| self.agent.login().is_some() && self.turn != Some(Ok(())))?;
        let file = format!("\"$CODEX_HOME\"/sessions/*/*/*/rollout-*{}.jsonl", Command::quote(id));
        Some(format!(r#"tail -c 4000000 {file} | grep -ao '"total_token_usage":{{[^}}]*}}' | tail -n 1"#))
    }

    fn read_usage(&mut self, printed: &str) -> Vec<AgentEvent> {
        let total = printed.rsplit_once("\"total_token_usage\":").and_then(|(_, it)| serde_json::from_str(it).ok());
        total.map(|total| self.bill(&total)).unwrap_or_default()
    }

    fn outcome(&mut self, exit: &ProgramExit) -> Result<TurnEnd, AgentFault> {
        match self.turn.clone() {
            Some(Ok(())) => Ok(TurnEnd::Finished),
            Some(Err(message)) if message.contains("max_output_tokens") => Ok(TurnEnd::Unfinished("max_tokens".into())),
            // The next attempt renews it on this machine.
            Some(Err(message)) if message.contains(NO_RENEWAL_URL) => {
                Err(AgentFault::Failed("its login has expired; if that lasts, run `codex login`".into()))
            }
            Some(Err(message)) => Err(AgentFault::Provider(failure(message, exit))),
            // For an id that it does not know it writes no event.
            None if self.kept.is_some() && self.thread_id.is_none() && exit.status == 1 => {
                Err(AgentFault::ConversationLost)
            }
            None => Err(AgentFault::Crashed),
        }
    }
}

fn tool_call(Item { id, kind, status, mut fields }: Item, is_over: bool) -> ToolCallUpdate {
    let output = fields.remove("aggregated_output");
    let code = fields.remove("exit_code").and_then(|code| code.as_i64());
    let text = output.as_ref().and_then(Value::as_str).unwrap_or_default();
    let changes = fields.get("changes").and_then(Value::as_array).into_iter().flatten();
    let paths: Vec<_> = changes.filter_map(|change| change["path"].as_str()).collect();
    ToolCallUpdate {
        id,
        name: Some(kind),
        title: Some(fields.get("command").and_then(Value::as_str).map_or_else(|| paths.join(", "), Into::into)),
        status: match status.as_deref() {
            _ if !is_over => CallStatus::Open,
            None | Some("completed") => CallStatus::Completed,
            Some(_) => CallStatus::Failed,
        },
        output: Some(code.map_or_else(|| text.into(), |code| format!("[exit {code}]\n{text}"))),
        input: Some(fields.into()),
        ..<_>::default()
    }
}

/// Codex gives the cause of a failed turn only in words.
fn failure(message: String, exit: &ProgramExit) -> RequestFailure {
    let lower = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let after_status = lower.split_once("status").map(|(_, rest)| rest.trim_start_matches([':', ' ']));
    let kind = match after_status.and_then(|rest| rest.get(..3)?.parse().ok()) {
        _ if says(&["hit your usage limit"]) => {
            let wait = Some(time_to_reset(&message, exit).unwrap_or(UNSTATED_WAIT));
            return RequestFailure { wait, ..RequestFailure::new(FailureKind::NoQuota, message) };
        }
        _ if says(&["quota exceeded"]) => FailureKind::NoQuota,
        _ if says(&["context window"]) => FailureKind::Overflow(None),
        _ if says(&["refresh token", "sign in again", "log in again"]) => FailureKind::BadKey,
        Some(status) => return RequestFailure::of_body("openai", status, &message, None),
        // It quotes the body of a 400, and nothing else.
        None if message.starts_with('{') => return RequestFailure::of_body("openai", 400, &message, None),
        None => FailureKind::Transient,
    };
    RequestFailure::new(kind, message)
}

/// Reads `try again at 10:27 PM.` and `try again at Jan 1st, 2027 8:29 PM.`
fn time_to_reset(message: &str, ProgramExit { today, zone, .. }: &ProgramExit) -> Option<Duration> {
    let words: Vec<_> = message.rsplit_once("ry again at ")?.1.trim_end_matches('.').split_whitespace().collect();
    let moment = match words[..] {
        [time, half] => format!("{today} {time} {half} {zone}"),
        [month, day, year, time, half] => {
            format!("{month} {} {year} {time} {half} {zone}", day.trim_end_matches(|c: char| !c.is_ascii_digit()))
        }
        _ => return None,
    };
    let reset = Timestamp::strptime("%b %d %Y %I:%M %p %z", moment).ok()?;
    let left = u64::try_from(reset.as_second() - Timestamp::now().as_second()).unwrap_or(0);
    Some(Duration::from_secs(left) + MINUTE)
}
