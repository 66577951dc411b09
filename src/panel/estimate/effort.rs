//! The money and the time that a mean run of a method is likely to take.

use std::collections::BTreeSet;

use super::length::Length;
use super::paper::{self, Control};
use super::pilot::PilotRun;
use crate::plan::Method;
use crate::protocol::message::Role;
use crate::protocol::money::{Cost, Usage};
use crate::protocol::setting::Setting;
use crate::stats::mean;

/// A range runs from its middle over this factor, to its middle times it. This one is for an assumed length, a single
/// pilot run, or pilot runs of another kind.
const ROUGH: f64 = 2.0;
/// Further, where a role has another model than it had in the pilot, and may use other numbers of tokens.
const OTHER_MODEL: f64 = 1.25;
/// The least standard deviation that is taken for a run, as a share of the mean. A few runs can agree by chance.
const LEAST_VARIATION: f64 = 0.1;

#[derive(Default)]
pub struct Effort {
    /// Of the roles whose cost is known.
    pub usd: [f64; 2],
    /// What has no known cost.
    pub unpriced: BTreeSet<String>,
    /// `None` if there is nothing to go by.
    pub seconds: Option<[f64; 2]>,
}

impl Effort {
    pub fn assuming(length: Length, setting: Setting, method: &Method) -> Self {
        let mut effort = Self::of_agent(method);
        let mut calls = 0.0;
        for role in Role::ALL.into_iter().filter(|role| method.model(*role).is_some()) {
            let count = length.calls(setting, Control::of(method), role);
            let [cached, uncached] = effort.price(method, role, [length.call()]);
            effort.usd = [effort.usd[0] + count * cached / ROUGH, effort.usd[1] + count * uncached * ROUGH];
            calls += count;
        }
        let seconds = calls * length.call_seconds();
        effort.seconds = method.model(Role::Worker).map(|_| [seconds / ROUGH, seconds * ROUGH]);
        effort
    }

    /// For the mean of `count` new runs. `sample` is not empty.
    pub fn by_pilot(setting: Setting, method: &Method, sample: &[&PilotRun], fails_fast: bool, count: usize) -> Self {
        let mut effort = Self::of_agent(method);
        let mut lows = Vec::new();
        let mut highs = Vec::new();
        let mut times = Vec::new();
        let mut doubt = 1.0_f64;
        for run in sample {
            let (steps, scale) = run.as_played(fails_fast);
            let before = &*run.outcome.method;
            let by_paper = |role| paper::calls(setting, Control::of(method), role);
            let before_by_paper = |role| paper::calls(run.outcome.key.setting, Control::of(before), role);
            let is_alike = run.outcome.key.setting == setting && Control::of(before) == Control::of(method);
            let mut usd = [0.0; 2];
            for role in Role::ALL.into_iter().filter(|role| method.model(*role).is_some()) {
                // A role that the pilot lacks is taken to stand to another as it does in the paper.
                let Some(source) = [role, Role::Worker].into_iter().find(|role| before.model(*role).is_some()) else {
                    return Self::assuming(Length::AsInPaper, setting, method);
                };
                let is_same_model = source == role && before.model(role) == method.model(role);
                let keeps_charge = is_same_model && method.price(role).is_none();
                let calls = steps.iter().flat_map(|step| &step.calls[source]).map(|call| Usage {
                    stated_nano_usd: call.stated_nano_usd.filter(|_| keeps_charge),
                    fixed_cost: call.fixed_cost.filter(|_| keeps_charge),
                    service_tier: if is_same_model { call.service_tier } else { <_>::default() },
                    began_at: None,
                    ..*call
                });
                let [cached, uncached] = effort.price(method, role, calls);
                let weight = scale * by_paper(role) / before_by_paper(source);
                usd = [usd[0] + weight * cached, usd[1] + weight * if is_same_model { cached } else { uncached }];
                doubt = doubt.max(match () {
                    () if !is_alike || source != role => ROUGH,
                    () if !is_same_model => OTHER_MODEL,
                    () => 1.0,
                });
            }
            let growth =
                Role::ALL.map(by_paper).iter().sum::<f64>() / Role::ALL.map(before_by_paper).iter().sum::<f64>();
            times.push(scale * growth * steps.iter().map(|step| step.seconds).sum::<f64>());
            lows.push(usd[0]);
            highs.push(usd[1]);
        }
        effort.usd = [range(&lows, count, doubt)[0], range(&highs, count, doubt)[1]];
        effort.seconds = Some(range(&times, count, doubt));
        effort
    }

    /// A team's Controller may give all the work to its cheapest member, or to its dearest. A budget caps both ends.
    pub fn under_options(mut self, method: &Method) -> Self {
        let usual = |member: &Method| Some(member.price(Role::Worker)?.of(&paper::usual_call()).billed);
        let [low, high] = self.usd;
        for (_, member) in method.other_members() {
            match usual(&member).zip(usual(method).filter(|own| *own > 0.0)) {
                Some((theirs, own)) => {
                    self.usd = [self.usd[0].min(low * theirs / own), self.usd[1].max(high * theirs / own)]
                }
                None => drop(self.unpriced.insert(member.worker.to_string())),
            }
        }
        self.usd = self.usd.map(|usd| usd.min(method.options.run_budget.unwrap_or(f64::INFINITY)));
        self
    }

    fn of_agent(method: &Method) -> Self {
        let unpriced = method.worker.agent().map(|_| method.worker.to_string());
        Self { unpriced: unpriced.into_iter().collect(), ..Self::default() }
    }

    /// With the cache and without it. Prices go by the call.
    fn price(&mut self, method: &Method, role: Role, calls: impl IntoIterator<Item = Usage>) -> [f64; 2] {
        match calls.into_iter().map(|call| Cost::of(&call, method.price(role))).sum::<Option<Cost>>() {
            Some(Cost { list, billed }) => [billed, list.unwrap_or(billed).max(billed)],
            None => {
                self.unpriced.extend(method.model(role).map(ToString::to_string));
                [0.0; 2]
            }
        }
    }
}

/// For the mean of `count` new values: about two standard errors either way, on a logarithmic scale, as costs are skewed.
fn range(sample: &[f64], count: usize, doubt: f64) -> [f64; 2] {
    let Some(middle) = mean(sample.iter().copied()).filter(|middle| *middle > 0.0) else { return [0.0; 2] };
    let size = sample.len() as f64;
    let squares: f64 = sample.iter().map(|value| (value / middle - 1.0).powi(2)).sum();
    let factor = match sample.len() {
        1 => ROUGH,
        _ => {
            let variation = (squares / (size - 1.0)).sqrt().max(LEAST_VARIATION);
            (2.0 * variation * (1.0 / size + 1.0 / count as f64).sqrt()).exp()
        }
    };
    [middle / factor / doubt, middle * factor * doubt]
}
