//! What a board allows one to say, in plain sentences.

use super::comparison::{Comparison, ScoredMethod};
use crate::stats::fewest_tasks;
use crate::util::text::counted;

const MOST_WINS_NAMED: usize = 3;

/// `unit` is what was sampled, and `count` how many there are.
pub fn conclude(scored_methods: &[&ScoredMethod<'_>], comparisons: &[Comparison], count: usize, unit: &str) -> String {
    let units = counted(count, unit);
    let body = match scored_methods {
        [] => "No method has a full set of scores yet, so nothing can be concluded.".into(),
        [only] => {
            let rate = only.estimate.rate;
            format!("Only one method has a score, {rate:.2}% on {units}, so there is nothing to compare.")
        }
        _ if comparisons.iter().any(|pair| pair.significant) => wins(comparisons),
        _ => no_wins(comparisons, count, unit),
    };
    if scored_methods.iter().any(|scored| scored.method.simulated) {
        format!("{body} Simulated results say nothing about real models.")
    } else {
        body
    }
}

fn wins(comparisons: &[Comparison]) -> String {
    let mut wins: Vec<_> = comparisons.iter().filter(|pair| pair.significant).collect();
    wins.sort_by(|a, b| b.difference.abs().total_cmp(&a.difference.abs()));
    let named = wins.iter().take(MOST_WINS_NAMED).map(|pair| {
        let [winner, loser] = pair.in_order();
        format!("{winner} beats {loser} by {:.2} points", pair.difference.abs())
    });
    format!(
        "{} of {} {} significant at 5% after Holm's correction{} {}.{}",
        wins.len(),
        counted(comparisons.len(), "difference"),
        if wins.len() == 1 { "is" } else { "are" },
        if wins.len() > MOST_WINS_NAMED { ". The largest:" } else { ":" },
        named.collect::<Vec<_>>().join("; "),
        if wins.len() < comparisons.len() { " The others could be chance." } else { "" },
    )
}

fn no_wins(comparisons: &[Comparison], count: usize, unit: &str) -> String {
    let fewest = fewest_tasks(comparisons.len());
    let opening = "No difference between methods is significant at 5% after Holm's correction";
    if count < fewest {
        return format!("{opening}, and with {} none could be: that takes at least {fewest}.", counted(count, unit));
    }
    let widest = comparisons.iter().max_by(|a, b| a.difference.abs().total_cmp(&b.difference.abs()));
    let outlook = widest.and_then(|pair| {
        let ([ahead, behind], gap, needed) = (pair.in_order(), pair.difference.abs(), pair.tasks_needed?);
        Some(if needed > count as u64 {
            format!(" The widest gap, {ahead} over {behind} by {gap:.2} points, would take about {needed} {unit}s to detect.")
        } else {
            format!(" The widest gap, {ahead} over {behind} by {gap:.2} points, has p = {:.4} on its own.", pair.p_value)
        })
    });
    format!("{opening}, so these {} do not settle their order.{}", counted(count, unit), outlook.unwrap_or_default())
}
