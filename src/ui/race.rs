//! A race as it goes: the evidence against each method, and a line for each decision.

use std::sync::Arc;

use crate::plan::Method;
use crate::protocol::setting::Setting;
use crate::stats::{DECISIVE_EVIDENCE, Standings, evidence_share};
use crate::util::text::{gauge, one_line};

const MAX_METHODS_SHOWN: usize = 10;
const MAX_NAME_BYTES: usize = 40;
const GAUGE_WIDTH: usize = 24;

pub struct RaceDisplay {
    /// Each line starts with a line break.
    pub drawing: String,
    dropped: Vec<Option<usize>>,
}

impl RaceDisplay {
    pub fn new(setting: Setting, methods: &[Arc<Method>], standings: &Standings) -> Self {
        let names: Vec<_> = methods.iter().map(|method| one_line(&method.label(), MAX_NAME_BYTES)).collect();
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let mut drawing = format!(
            "\n{}{}, round {}: evidence against each method, which is dropped at {DECISIVE_EVIDENCE}",
            setting.label(),
            simulated_mark(methods),
            standings.rounds
        );
        let mut shown: Vec<_> = (0..methods.len()).collect();
        if shown.len() > MAX_METHODS_SHOWN {
            shown.sort_by(|a, b| standings.evidence_against(*a).total_cmp(&standings.evidence_against(*b)));
        }
        for &method in shown.iter().take(MAX_METHODS_SHOWN) {
            let evidence = standings.evidence_against(method);
            let state = match standings.dropped[method] {
                Some(round) => format!("dropped in round {round}"),
                None => format!("{evidence:.1}"),
            };
            drawing +=
                &format!("\n  {:width$}  {}  {state}", names[method], gauge(evidence_share(evidence), GAUGE_WIDTH));
        }
        if shown.len() > MAX_METHODS_SHOWN {
            drawing += &format!("\n  and {} more", shown.len() - MAX_METHODS_SHOWN);
        }
        Self { drawing, dropped: standings.dropped.clone() }
    }

    /// A line for each method that was dropped since `before`.
    pub fn news(&self, before: &Self, setting: Setting, methods: &[Arc<Method>]) -> Vec<String> {
        let changes = methods.iter().zip(&self.dropped).zip(&before.dropped);
        let line = |((method, now), before): ((&Arc<Method>, &Option<usize>), &Option<usize>)| {
            let round = now.filter(|_| before.is_none())?;
            Some(format!(
                "{}{}: {} is dropped in round {round}",
                setting.label(),
                simulated_mark(methods),
                method.label()
            ))
        };
        changes.filter_map(line).collect()
    }
}

fn simulated_mark(methods: &[Arc<Method>]) -> &'static str {
    if methods.iter().any(|method| method.is_simulated()) { " (simulated)" } else { "" }
}
