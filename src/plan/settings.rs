//! What identifies a method: the settings that it really uses. A resume and a report both compare these.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::method::{LoopOptions, Method};
use super::program::ProgramOutputs;
use crate::protocol::message::Role;
use crate::protocol::names::ControllerName;
use crate::protocol::prompts::{self, Templates};
use crate::protocol::sampling::Sampling;

static BUILT_IN: LazyLock<Templates> = LazyLock::new(prompts::built_in);

/// The value of an option of the loop that a method does not use.
const UNSET: &str = "off";

/// Each value by the name that users know it by, such as `max_turns` or `controller.reasoning_effort`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MethodSettings {
    values: BTreeMap<String, String>,
    /// Each role that a model plays, as the start of its settings' names.
    model_roles: Vec<String>,
}

fn prefix(role: Role) -> String {
    format!("{}.", role.to_string().to_lowercase())
}

/// For a value that may hold a key, since reports are published. The hash keeps different values apart.
fn masked(value: &str) -> String {
    format!("[redacted {:.8}]", blake3::hash(value.as_bytes()).to_hex())
}

impl MethodSettings {
    /// `templates` are those that the method is run with.
    pub(super) fn of(method: &Method, templates: &Templates) -> Self {
        let mut settings = Self::default();
        settings.add_roles(method);
        settings.add_limits(method);
        settings.add_loop_options(method);
        for role in Role::ALL.into_iter().filter(|role| method.model(*role).is_some()) {
            settings.add_fields(&prefix(role), &json!(method.sampling[role]));
            settings.model_roles.push(prefix(role));
        }
        for name in with_included(rendered_templates(method), templates) {
            let text = templates.get(name);
            let hash = blake3::hash(text.map_or("", String::as_str).as_bytes()).to_hex();
            let value = if text == BUILT_IN.get(name) { "built-in".into() } else { format!("text {}", &hash[..8]) };
            settings.set(&format!("prompt {name}"), value);
        }
        settings
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.values.insert(name.to_owned(), value.to_string());
    }

    fn add_roles(&mut self, method: &Method) {
        self.set("worker", &method.worker);
        self.set("controller", &method.controller);
        if !method.controller.is_reference() {
            self.set("reporter", method.reporter.as_ref().map_or("none".into(), ToString::to_string));
        }
        if method.workers().any(|worker| worker.agent().is_some()) {
            self.set("agent_env", json!(method.agent_env));
            self.set("agent_dirs", format!("{:?}", Vec::from_iter(&method.agent_dirs)));
        }
    }

    fn add_limits(&mut self, method: &Method) {
        let limits = &method.limits;
        let unless = if method.uses_task_time { " (or the task's own)" } else { "" };
        self.set("max_turns", limits.max_turns);
        self.set("max_worker_seconds", format!("{}{unless}", limits.max_worker_seconds));
        if method.controller != ControllerName::None {
            self.set("max_cycles", limits.max_cycles);
            self.set("max_control_seconds", limits.max_control_seconds);
        }
        if method.model(Role::Reporter).is_some() {
            self.set("max_reporter_turns", limits.max_reporter_turns);
            self.set("max_reporter_seconds", limits.max_reporter_seconds);
        }
    }

    fn add_loop_options(&mut self, method: &Method) {
        let LoopOptions { controller_checks, run_budget, team } = &method.options;
        self.set("run_budget", run_budget.map_or(UNSET.into(), |usd| format!("${usd}")));
        if method.controller.is_reference() {
            return;
        }
        self.set("controller_checks", if *controller_checks { "on" } else { UNSET });
        let members: Vec<_> = team.iter().map(|(name, member)| format!("{name}={}", member.worker)).collect();
        self.set("team", if members.is_empty() { UNSET.into() } else { members.join(", ") });
        for (name, member) in team.iter().filter(|(_, member)| member.worker.model().is_some()) {
            let prefix = format!("team.{name}.");
            self.add_fields(&prefix, &json!(member.sampling));
            self.model_roles.push(prefix);
        }
    }

    fn add_fields(&mut self, prefix: &str, object: &Value) {
        for (name, value) in object.as_object().into_iter().flatten() {
            match value {
                Value::Object(fields) if !fields.is_empty() => self.add_fields(&format!("{prefix}{name}."), value),
                Value::String(text) if prefix.ends_with(".header.") && Sampling::variable_of_header(text).is_none() => {
                    self.set(&format!("{prefix}{name}"), masked(text));
                }
                Value::String(text) => self.set(&format!("{prefix}{name}"), text),
                _ => self.set(&format!("{prefix}{name}"), value),
            }
        }
    }

    /// A report tells methods apart by their addresses and their programs' folders too. A resume does not, since those move.
    pub fn with_addresses(mut self, method: &Method) -> Self {
        method.controller_dir.iter().for_each(|dir| self.set("controller_dir", dir.display()));
        let of_team = method
            .other_members()
            .filter_map(|(name, it)| Some((format!("team.{name}."), it.model_spec(Role::Worker)?)));
        for (prefix, model) in method.role_models().map(|model| (prefix(model.role), model)).chain(of_team) {
            if let Some(address) = model.route.base_url.or(model.route.base_url_env.map(|name| format!("${name}"))) {
                let address = if address.contains(['@', '?']) { masked(&address) } else { address };
                self.set(&format!("{prefix}base_url"), address);
            }
        }
        self
    }

    /// A report also tells apart two versions of one program.
    pub fn with_program_files(mut self, method: &Method, outputs: &ProgramOutputs) -> Self {
        for (name, hash) in method.controller_files.iter().flat_map(|files| files.inputs(outputs)) {
            self.set(&format!("controller_file {name}"), hash.unwrap_or("gone".into()));
        }
        self
    }

    /// `None` if the method has no use for that setting.
    pub fn get(&self, name: &str) -> Option<&str> {
        let is_unset = || self.model_roles.iter().any(|role| name.starts_with(role));
        self.values.get(name).map(String::as_str).or_else(|| is_unset().then_some("default"))
    }

    /// The settings that some two of these methods both use, with different values.
    pub fn differing<'a>(all: &[&'a Self]) -> Vec<&'a str> {
        let names: BTreeSet<_> = all.iter().flat_map(|settings| settings.values.keys()).collect();
        let differs = |name: &&str| all.iter().filter_map(|it| it.get(name)).collect::<BTreeSet<_>>().len() > 1;
        let mut names: Vec<_> = names.into_iter().map(String::as_str).filter(differs).collect();
        names.sort_by_key(|name| ["worker", "reporter", "controller"].map(|role| role != *name));
        names
    }
}

fn rendered_templates(method: &Method) -> Vec<&'static str> {
    let mut names = vec!["worker_task.md", "notice.md"];
    names.extend(method.workers().flat_map(|worker| match worker.is_agent() {
        true => &["agent_system.md", "agent_recap.md"][..],
        false => &["worker_system.md"],
    }));
    names.extend(match method.controller {
        ControllerName::None => &["assignment_whole.md"][..],
        _ => &["assignment_orientation.md", "assignment_contract.md"],
    });
    names.extend(match method.controller {
        ControllerName::Fixed => &["fixed_contract.json"][..],
        ControllerName::Model(_) => &["controller_system.md", "packet.md"],
        _ => &[],
    });
    if method.model(Role::Reporter).is_some() {
        names.extend(["reporter_system.md", "reporter_task.md", "reporter_history.md", "reporter_request.md"]);
    }
    if method.options != LoopOptions::default() && !method.controller.is_reference() {
        names.extend(["options_assignment.md", "options_hand_back.md"]);
        names.extend(method.controller.model().iter().flat_map(|_| ["options_controller.md", "options_packet.md"]));
    }
    names
}

/// A template that names another may include it.
fn with_included<'a>(mut names: Vec<&'a str>, templates: &'a Templates) -> Vec<&'a str> {
    let mut next = 0;
    while let Some(&name) = names.get(next) {
        let text = templates.get(name).map_or("", String::as_str);
        let is_new = |other: &&str| text.contains(other) && !names.contains(other);
        let included: Vec<_> = templates.keys().map(String::as_str).filter(is_new).collect();
        names.extend(included);
        next += 1;
    }
    names
}
