//! Renders what the models read from templates, which users can replace.

use std::collections::BTreeMap;

use include_dir::{Dir, include_dir};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};

use super::additions::{Additions, Briefing, CheckResult, HandBack, Money, TeamMember, TurnSpan};
use super::compaction::{Compaction, Retention};
use super::contract::{Contract, InvalidContract, MAX_CHECKS};
use super::limits::{CHECK_SECONDS, Limits, TurnBudget};
use super::message::{Conversation, Entry, PerRole, Reply, Role, Turn};
use super::money::dollars;
use super::packet::{Packet, retained, transcribe};
use super::report::{FIELDS, Report};
use super::turn::COMPLETION_SIGNAL;
use crate::util::text::{Text, clip};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/prompts");

const MAX_CONTRACT_STRING_BYTES: usize = 65_536;

/// Template text by file name.
pub type Templates = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub enum PromptError {
    #[error(transparent)]
    Template(#[from] minijinja::Error),
    #[error("fixed_contract.json is not a valid Contract")]
    FixedContract(#[from] InvalidContract),
}

type Rendered<T = Text> = Result<T, PromptError>;

pub fn built_in() -> Templates {
    let text = |file: &include_dir::File<'_>| String::from_utf8_lossy(file.contents()).into_owned();
    BUILT_IN.files().map(|file| (file.path().display().to_string(), text(file))).collect()
}

pub fn hash(templates: &Templates) -> String {
    blake3::hash(serde_json::json!(templates).to_string().as_bytes()).to_hex().to_string()
}

pub struct Prompts(Environment<'static>);

impl Prompts {
    pub fn new(templates: &Templates) -> Rendered<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.add_filter("quoted", |text: &str| {
            text.lines().map(|line| format!("│ {line}")).collect::<Vec<_>>().join("\n")
        });
        environment.add_filter("tagged", |text: &str, tag: &str| {
            let inside = text.trim().replace(&format!("</{tag}"), &format!("<\\/{tag}"));
            format!("<{tag}>\n{inside}\n</{tag}>")
        });
        environment.add_filter("clipped", |text: &str| clip(text.trim(), MAX_CONTRACT_STRING_BYTES).into_owned());
        environment.add_filter("dollars", dollars);
        for (name, source) in templates {
            environment.add_template_owned(name.clone(), source.clone())?;
        }
        Ok(Self(environment))
    }

    fn render(&self, name: &str, variables: Value) -> Rendered {
        Ok(self.0.get_template(name)?.render(variables)?.trim().into())
    }

    pub fn system(&self, role: Role) -> Rendered {
        self.render(&format!("{}_system.md", role.to_string().to_lowercase()), context! {})
    }

    /// The options have templates of their own, so that they work with a user's replacements of the others.
    pub fn controller_system(&self, briefing: &Briefing) -> Rendered {
        let prompt = self.system(Role::Controller)?;
        if *briefing == Briefing::default() {
            return Ok(prompt);
        }
        let variables = context! {
            prompt => &*prompt,
            takes_checks => briefing.takes_checks,
            has_budget => briefing.money.is_some(),
            has_team => !briefing.team.is_empty(),
            max_checks => MAX_CHECKS,
            check_seconds => CHECK_SECONDS,
        };
        self.render("options_controller.md", variables)
    }

    pub fn worker_task(&self, task: &str, workdir: &str, budget: TurnBudget) -> Rendered {
        self.render("worker_task.md", context! { task, workdir, budget => Serde(budget) })
    }

    /// The Worker's first assignment: the whole task, or under control only an orientation.
    pub fn opening(&self, is_controlled: bool, budget: TurnBudget) -> Rendered {
        let name = if is_controlled { "assignment_orientation.md" } else { "assignment_whole.md" };
        self.render(name, context! { budget => Serde(budget) })
    }

    pub fn assignment(&self, task: &str, contract: &Contract, budget: TurnBudget) -> Rendered {
        let variables = context! { task, contract => Serde(contract), budget => Serde(budget) };
        self.render("assignment_contract.md", variables)
    }

    /// Adds to an assignment its bound, the `member` of a team that takes it, and what the others have handed back.
    pub fn assignment_with_options(
        &self,
        assignment: Text,
        max_turns: Option<u32>,
        member: Option<&str>,
        hand_backs: &[HandBack],
    ) -> Rendered {
        if max_turns.is_none() && member.is_none() && hand_backs.is_empty() {
            return Ok(assignment);
        }
        let variables = context! { assignment => &*assignment, max_turns, member, hand_backs => Serde(hand_backs) };
        self.render("options_assignment.md", variables)
    }

    /// What the Worker is told when its segment reaches the Contract's bound.
    pub fn hand_back_request(&self) -> Rendered {
        self.render("options_hand_back.md", context! {})
    }

    pub fn fixed_contract(&self) -> Rendered<Contract> {
        Ok(Contract::read(&self.render("fixed_contract.json", context! { signal => COMPLETION_SIGNAL })?)?)
    }

    pub fn notice(&self, notice: Notice) -> Rendered {
        self.render("notice.md", context! { notice => notice.to_string() })
    }

    pub fn remark(&self, remark: &Remark) -> Rendered {
        self.render("remark.md", context! { remark => Serde(remark) })
    }

    pub fn drive_task(&self, goal: &str, checks: &[String]) -> Rendered {
        self.render("drive_task.md", context! { goal, checks => Serde(checks) })
    }

    /// What an `acp:` Worker is told in place of the Worker's system prompt.
    pub fn agent_system(&self) -> Rendered {
        self.render("agent_system.md", context! {})
    }

    /// Tells a new session of an agent what its lost session had said.
    pub fn agent_recap(&self, said: &str) -> Rendered {
        self.render("agent_recap.md", context! { said })
    }

    /// The Reporter's first message. What is fixed comes first and each segment is a part of its
    /// own, so that a later cycle's request starts with the same bytes.
    pub fn reporter_prompt(&self, task: &str, history: &Conversation, compaction: Compaction) -> Rendered<Entry> {
        let mut entries = compaction.apply(&history.entries);
        entries.iter_mut().take(1).for_each(|first| *first = compaction.without_task(first));
        let mut parts = vec![self.render("reporter_task.md", context! { task, worker_system => &*history.system })?];
        let mut last_turn = compaction.dropped as u32;
        for segment in entries.chunk_by(|_, next| !matches!(next, Entry::Prompt(_))) {
            let quote = |entry: &Entry| match entry {
                Entry::Turn(turn) => {
                    last_turn += 1;
                    context! { kind => "turn", text => transcribe(last_turn, turn) }
                }
                Entry::Prompt(parts) => context! { kind => "prompt", text => parts.concat() },
                Entry::Notice(text) => context! { kind => "notice", text => &**text },
            };
            let entries: Value = segment.iter().map(quote).collect();
            parts.push(self.render("reporter_history.md", context! { entries })?);
        }
        parts.push(self.render("reporter_request.md", context! { last_turn })?);
        Ok(Entry::Prompt(parts))
    }

    /// `task` is given with the first Packet of a conversation only.
    pub fn packet(&self, task: Option<&str>, packet: &Packet, retention: Retention) -> Rendered {
        let variables = context! {
            task,
            previous_action => Serde(packet.previous_action),
            report => Serde(&packet.report),
            evidence => Serde(packet.evidence_groups(retention)),
            budget => Serde(packet.budget),
        };
        let text = self.render("packet.md", variables)?;
        if packet.additions == Additions::default() {
            return Ok(text);
        }
        let Additions { briefing, checks, turns_by } = &packet.additions;
        let check = |check: &CheckResult| {
            let output = retained(retention, || check.output.clone());
            context! { command => &*check.command, status => check.status(), output }
        };
        let variables = context! {
            packet => &*text,
            takes_checks => briefing.takes_checks,
            checks => checks.iter().map(check).collect::<Value>(),
            money => Serde(briefing.money),
            team => Serde(&briefing.team),
            turns_by => Serde(turns_by),
        };
        self.render("options_packet.md", variables)
    }

    /// Renders each template, so that a faulty one shows before any model call. `packets` are those that a model will
    /// read.
    pub fn validate(&self, packets: Option<Packets>) -> Rendered<()> {
        let budget = Limits::default().budget(1);
        let turn = Turn::of(Reply::saying("text"));
        let entries = vec![Entry::prompt("task"), Entry::Turn(turn), Entry::Notice("notice".into())];
        let history = Conversation { system: self.system(Role::Worker)?, entries };
        self.system(Role::Reporter)?;
        self.system(Role::Controller)?;
        self.worker_task("task", "/workspace", budget)?;
        self.opening(true, budget)?;
        self.opening(false, budget)?;
        self.assignment("task", &self.fixed_contract()?, budget)?;
        let verify = r#"{"action":"verify","rationale":"r","protected_invariants":["i"],"worker_instruction":
            {"goal":"g","context":"c","required_outcomes":["o"],"prohibited_actions":["p"],"completion_condition":"c"}}"#;
        let verify = Contract::read(verify)?;
        self.assignment("task", &verify, budget)?;
        self.reporter_prompt("task", &history, Compaction::default())?;
        for notice in <Notice as strum::VariantArray>::VARIANTS {
            self.notice(*notice)?;
        }
        self.remark(&Remark::ChecksFailed { output: "output".into() })?;
        self.drive_task("goal", &["check".into()])?;
        self.agent_system()?;
        self.agent_recap("said")?;
        self.hand_back_request()?;
        let hand_backs = [HandBack { worker: "other".into(), text: "said".into() }];
        self.assignment_with_options("assignment".into(), Some(1), Some("member"), &hand_backs)?;
        let fields = FIELDS.into_iter().map(|field| (field.to_owned(), "[E1]".into())).collect();
        let later = match (packets, Report::validate(&fields, 1)) {
            (Some(Packets::Reported), Ok(report)) => Packet::compile(&report, &history, Some(verify.action()), budget),
            (Some(_), _) => Packet::unreported(&history, 1..=budget.used, Some(verify.action()), budget),
            (None, _) => return Ok(()),
        };
        let later = Packet { additions: every_addition(), ..later };
        self.controller_system(&later.additions.briefing)?;
        self.packet(None, &later, Retention::Expired)?;
        self.packet(Some("task"), &Packet { previous_action: None, ..later }, Retention::Whole).map(drop)
    }
}

fn every_addition() -> Additions {
    let team = vec![TeamMember { name: "member".into(), worker: "provider/model".into(), price: None }];
    Additions {
        briefing: Briefing { takes_checks: true, money: Some(Money::of(1.0, PerRole::default())), team },
        checks: vec![CheckResult { command: "true".into(), exit_code: Some(0), output: "output".into() }],
        turns_by: vec![TurnSpan { worker: "member".into(), first: 1, last: 1 }],
    }
}

/// Whether a method's Packets hold a report.
#[derive(Clone, Copy)]
pub enum Packets {
    Reported,
    Unreported,
}

/// Why the harness adds a message after a turn.
#[derive(Clone, Copy, Debug, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Notice {
    CutOff,
    Blank,
    ReportMissing,
    ReportRejected,
}

/// What the harness tells a Controller in a drive.
#[derive(serde::Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Remark {
    Invalid { cause: String },
    ChecksFailed { output: String },
    Overruled { contract: String },
    Instruction { text: String },
}
