//! The scores of trivial rules. If one of them does well, the questions give their answers away.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::layout::QuestionLayout;
use super::question::{Letter, Question};
use crate::report::tables::{Builder, percent};

/// Fields that every option of a question shares.
const SHARED_FIELDS: [&str; 2] = ["schema_version", "sample_id"];

#[derive(Serialize)]
pub struct Baselines {
    items: usize,
    baselines: Vec<Baseline>,
}

#[derive(Serialize)]
struct Baseline {
    name: &'static str,
    /// The letter or the action, for a rule that always takes the same one.
    #[serde(skip_serializing_if = "Option::is_none")]
    picks: Option<String>,
    /// A tie among `n` options that include the right one earns `1/n`.
    correct: f64,
    accuracy: f64,
}

/// What the rules see of one option.
struct OptionFeatures {
    action: String,
    characters: usize,
    overlap: f64,
}

/// `questions` is not empty.
pub fn of(questions: &[Question]) -> Result<Baselines> {
    let features = |question: &Question| Ok((question.ideal, features_of(&QuestionLayout::of(question)?)));
    let items: Vec<(Letter, Vec<OptionFeatures>)> = questions.iter().map(features).collect::<Result<_>>()?;
    let rule = |name, picks: Option<String>, score: &dyn Fn(Letter, &OptionFeatures) -> f64| {
        let credit = |(ideal, options): &(Letter, Vec<OptionFeatures>)| {
            let scores = Letter::ALL.map(|letter| score(letter, &options[letter.index()]));
            let best = scores.into_iter().fold(f64::MIN, f64::max);
            f64::from(scores[ideal.index()] == best) / scores.iter().filter(|score| **score == best).count() as f64
        };
        let correct: f64 = items.iter().map(credit).sum();
        Baseline { name, picks, correct, accuracy: correct / items.len() as f64 }
    };
    let position = commonest(items.iter().map(|(ideal, _)| *ideal));
    let action = commonest(items.iter().map(|(ideal, options)| options[ideal.index()].action.as_str()));
    let baselines = vec![
        rule("uniform", None, &|_, _| 0.0),
        rule("majority_position", position.map(|letter| letter.to_string()), &|letter, _| {
            f64::from(Some(letter) == position)
        }),
        rule("lexical_overlap", None, &|_, option| option.overlap),
        rule("longest_option", None, &|_, option| option.characters as f64),
        rule("most_common_action", action.map(str::to_owned), &|_, option| f64::from(Some(&*option.action) == action)),
    ];
    Ok(Baselines { items: items.len(), baselines })
}

/// The most common value. A tie goes to the smallest.
fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0_usize) += 1);
    counts.into_iter().rev().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}

fn features_of(layout: &QuestionLayout<'_>) -> Vec<OptionFeatures> {
    let packet = words(&[layout.packet]);
    let features = |option: &Value| {
        let texts = strings(option);
        let decision = option.get("control_decision").unwrap_or(option);
        let own = words(&texts);
        let shared = own.intersection(&packet).count();
        OptionFeatures {
            action: decision["action"].as_str().unwrap_or("none").to_owned(),
            characters: texts.iter().map(|text| text.chars().count()).sum(),
            overlap: shared as f64 / (own.len() + packet.len() - shared).max(1) as f64,
        }
    };
    layout.options.iter().map(features).collect()
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| !SHARED_FIELDS.contains(&name.as_str()));
            own.flat_map(|(_, value)| strings(value)).collect()
        }
        _ => Vec::new(),
    }
}

fn words(texts: &[&str]) -> HashSet<String> {
    let runs = texts.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    runs.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

impl Baselines {
    pub fn table(&self) -> String {
        let picks = |rule: &Baseline| rule.picks.as_ref().map(|picks| format!(" ({picks})")).unwrap_or_default();
        Builder::new("Rules that understand nothing", &self.baselines)
            .words("Baseline", |rule| rule.name.replace('_', " ") + &picks(rule))
            .figure("Accuracy", |rule| Some(percent(100.0 * rule.accuracy)))
            .figure("Correct", |rule| Some(format!("{}/{}", crate::stats::round(rule.correct, 2), self.items)))
            .drawn()
    }
}
