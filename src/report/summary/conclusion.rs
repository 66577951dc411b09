//! What a board allows one to say, in plain sentences.

use super::comparison::{Comparison, ScoredMethod};
use super::sampling::{SamplingDesign, SamplingUnit};
use crate::stats::{FEWEST_FAMILIES, fewest_tasks};
use crate::util::text::counted;

const MOST_WINS_NAMED: usize = 3;

/// `without_score` counts the methods that are not among `methods` for that reason.
pub fn conclude(
    methods: &[&ScoredMethod<'_>],
    without_score: usize,
    pairs: &[Comparison],
    design: &SamplingDesign,
    margin: f64,
) -> String {
    let is_whole = without_score == 0 && pairs.len() == methods.len() * methods.len().saturating_sub(1) / 2;
    let finding = match methods {
        [] => return "No run has a score yet, so nothing can be concluded.".into(),
        [only] => format!("Only one method has a score, {:.2}%, so there is nothing to compare.", only.rate),
        _ if pairs.is_empty() => "No two methods have a score on the same task, so none can be compared.".into(),
        _ if pairs.iter().any(|pair| pair.significant) => wins(pairs),
        _ => no_wins(pairs, design.unit, margin, is_whole),
    };
    let unscored = (without_score > 0 && methods.len() > 1)
        .then(|| format!("That leaves out {} with no score.", counted(without_score, "method")));
    let is_simulated = methods.iter().any(|scored| scored.method.simulated);
    let simulated = is_simulated.then(|| "Simulated results say nothing about real models.".into());
    let sentences = [Some(finding), unscored, missing_runs(methods, pairs), scope(design), simulated];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The widest gap, either way, that any of these pairs' intervals holds. `None` if they rule out no gap.
fn widest_possible_gap<'a>(pairs: impl IntoIterator<Item = &'a Comparison>) -> Option<f64> {
    let ends = pairs.into_iter().flat_map(|pair| pair.ci95).flatten();
    ends.map(f64::abs).reduce(f64::max).filter(|&gap| gap < 100.0)
}

fn wins(pairs: &[Comparison]) -> String {
    let (mut wins, others): (Vec<_>, Vec<_>) = pairs.iter().partition(|pair| pair.significant);
    wins.sort_by(|a, b| b.difference.abs().total_cmp(&a.difference.abs()));
    let most_cases = pairs.iter().map(|pair| pair.cases).max();
    let named = wins.iter().take(MOST_WINS_NAMED).map(|pair| {
        let [winner, loser] = pair.in_order();
        let is_on_all = pair.difference_bounds.is_none() && Some(pair.cases) == most_cases;
        let on =
            if is_on_all { String::new() } else { format!(" on the {} that both have", counted(pair.cases, "case")) };
        format!("{winner} beats {loser} by {:.2} points{on}", pair.difference.abs())
    });
    let rest = match widest_possible_gap(others.iter().copied()) {
        _ if others.is_empty() => String::new(),
        Some(gap) => format!(" The others could be chance, and are at most {gap:.2} points."),
        None => " The others could be chance.".into(),
    };
    format!(
        "{} of {} {} significant at 5% after Holm's correction{} {}.{rest}",
        wins.len(),
        counted(pairs.len(), "difference"),
        if wins.len() == 1 { "is" } else { "are" },
        if wins.len() > MOST_WINS_NAMED { ". The largest:" } else { ":" },
        named.collect::<Vec<_>>().join("; "),
    )
}

fn no_wins(pairs: &[Comparison], unit: SamplingUnit, margin: f64, has_all_pairs: bool) -> String {
    let which = if has_all_pairs { "any two methods" } else { "any two methods that can be compared" };
    let count = pairs.iter().map(|pair| pair.units).max().unwrap_or_default();
    let units = unit.counted(count);
    let gap = widest_possible_gap(pairs);
    let ruled_out = match gap {
        Some(gap) => format!("On {units}, a gap of more than {gap:.2} points between {which} is ruled out."),
        None => format!("On {units}, no gap between the methods can be ruled out."),
    };
    let opening = format!("{ruled_out} No difference is significant at 5% after Holm's correction");
    let fewest = fewest_tasks(pairs.len());
    if count < fewest {
        return format!("{opening}, and with {units} none could be: that takes at least {fewest}.");
    }
    let noun = if unit == SamplingUnit::Question { "questions" } else { "tasks" };
    let outlook = match pairs.iter().filter_map(|pair| pair.tasks_needed).max() {
        _ if gap.is_some_and(|gap| gap <= margin) => {
            format!(" {} are within the margin of {margin} points.", if has_all_pairs { "All" } else { "Those" })
        }
        Some(needed) => format!(" Finding a gap of {margin} points would take about {needed} {noun}."),
        None => String::new(),
    };
    format!("{opening}.{outlook}")
}

fn missing_runs(methods: &[&ScoredMethod<'_>], pairs: &[Comparison]) -> Option<String> {
    let count: usize = methods.iter().map(|scored| scored.unscored_runs).sum();
    let shifts = methods.iter().flat_map(|scored| scored.bounds.map(|bound| (bound - scored.rate).abs()));
    let could_reverse = |pair: &Comparison| {
        pair.difference != 0.0 && pair.difference_bounds.is_some_and(|[low, high]| low < 0.0 && high > 0.0)
    };
    let order = match pairs.iter().any(could_reverse) {
        _ if pairs.is_empty() => "",
        true => ", which is enough to change the order",
        false => ", which would put no method behind one that it leads",
    };
    let shift = shifts.fold(0.0, f64::max);
    (count > 0)
        .then(|| format!("{} could move a rate by up to {shift:.2} points{order}.", counted(count, "unscored run")))
}

/// Which tasks the conclusion is about, where their repositories are known.
fn scope(design: &SamplingDesign) -> Option<String> {
    let names = || Vec::from_iter(design.families.iter().map(String::as_str)).join(", ");
    let which = match design.families.len() {
        0 => return None,
        count if design.unit == SamplingUnit::Family => {
            return Some(format!("Each of the {count} families counts once, since a repository's tasks are alike."));
        }
        1 => format!("the repository {}", names()),
        _ => format!("these repositories ({})", names()),
    };
    Some(format!(
        "This holds only for {which}: a claim about repositories in general takes {FEWEST_FAMILIES} families."
    ))
}
