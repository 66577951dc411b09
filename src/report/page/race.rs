//! The evidence against each method of a race, round by round.

use maud::{Markup, html};

use super::chart::colour;
use super::plot::Plot;
use crate::report::summary::{BoardSummary, RaceSummary};
use crate::report::tables::simulated_mark;
use crate::stats::{DECISIVE_EVIDENCE, round};

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 40.0;
/// The axis is logarithmic, and evidence beyond its ends is drawn on them.
const EVIDENCE_AXIS: [f64; 2] = [0.1, 100.0];
const MAX_TICKS: usize = 12;
const LEGEND_ROW_HEIGHT: f64 = 18.0;
const NOTE: &str =
    "A method's line rises when it fails a task that others solve, and falls when it solves one that they fail.";

pub fn evidence(board: &BoardSummary, race: &RaceSummary) -> Markup {
    let title = title(board);
    html! {
        figure.card {
            h3 { (title) }
            div.scroll { svg.chart.race viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) { (lines(board, race)) } }
            p.legend { @for (place, row) in board.rows.iter().enumerate() {
                span class=(colour(board, &row.method)) {
                    span.stroke.dashed[is_dashed(board, place)] {} b { (row.method.name) } " " (race.standing_of(&row.method.name))
                }
            } }
            figcaption.note { (NOTE) }
        }
    }
}

/// For a file of its own, so the legend is drawn too.
pub fn evidence_plot(board: &BoardSummary, race: &RaceSummary) -> Plot {
    let row_y = |place: usize| HEIGHT + LEGEND_ROW_HEIGHT * (place as f64 + 0.5);
    let shapes = html! {
        (lines(board, race))
        @for (place, row) in board.rows.iter().enumerate() {
            g class=(colour(board, &row.method)) {
                line.key.dashed[is_dashed(board, place)] x1=(LEFT) x2=(LEFT + 24.0) y1=(row_y(place)) y2=(row_y(place)) {}
                text x=(LEFT + 32.0) y=(row_y(place) + 4.0) { (row.method.name) ": " (race.standing_of(&row.method.name)) }
            }
        }
    };
    Plot { title: title(board), width: WIDTH, height: row_y(board.rows.len()), shapes, note: NOTE }
}

fn title(board: &BoardSummary) -> String {
    format!("Evidence against each method{}", simulated_mark(board.rows.iter().any(|row| row.method.simulated)))
}

fn lines(board: &BoardSummary, race: &RaceSummary) -> Markup {
    let [least, most] = EVIDENCE_AXIS;
    let mut steps = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_usize.pow(power)));
    let step = steps.find(|step| race.rounds <= step * MAX_TICKS).unwrap_or(1);
    let last = race.rounds.max(1).next_multiple_of(step);
    let x = |rounds: usize| round(LEFT + (RIGHT - LEFT) * rounds as f64 / last as f64, 1);
    let y = |evidence: f64| round(BOTTOM - (BOTTOM - TOP) * (evidence.clamp(least, most) / least).log(most / least), 1);
    let points = |by_round: &[f64]| {
        let points = [1.0].iter().chain(by_round).enumerate().map(|(rounds, it)| format!("{},{}", x(rounds), y(*it)));
        points.collect::<Vec<_>>().join(" ")
    };
    // So that both show where two lines coincide.
    let mut dashed_last: Vec<_> = board.rows.iter().enumerate().collect();
    dashed_last.sort_by_key(|(place, _)| is_dashed(board, *place));
    html! {
        @for tick in [least, 1.0, 10.0, DECISIVE_EVIDENCE] {
            line.rule.decisive[tick == DECISIVE_EVIDENCE] x1=(LEFT) x2=(RIGHT) y1=(y(tick)) y2=(y(tick)) {}
            text.tick x=(LEFT - 8.0) y=(y(tick) + 4.0) text-anchor="end" { (tick) }
        }
        text.tick x=(LEFT + 4.0) y=(y(DECISIVE_EVIDENCE) - 6.0) { "A method is dropped at this line" }
        @for tick in (0..=last).step_by(step) { text.tick x=(x(tick)) y=(BOTTOM + 17.0) text-anchor="middle" { (tick) } }
        text.tick x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { "Round" }
        @for &(place, row) in &dashed_last {
            @let by_round = race.evidence_against(&row.method.name);
            g class=(colour(board, &row.method)) {
                title { (row.method.label()) ": " (race.standing_of(&row.method.name)) }
                polyline.dashed[is_dashed(board, place)] points=(points(by_round)) {}
                circle cx=(x(by_round.len())) cy=(y(by_round.last().copied().unwrap_or(1.0))) r="5" {}
            }
        }
    }
}

/// Tells a method from an earlier one of its colour, as with the two reference policies.
fn is_dashed(board: &BoardSummary, place: usize) -> bool {
    let own = colour(board, &board.rows[place].method);
    board.rows[..place].iter().any(|row| colour(board, &row.method) == own)
}
