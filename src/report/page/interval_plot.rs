//! A row for each method or pair, with its point and its interval.

use maud::html;

use super::chart::colour;
use super::plot::Plot;
use crate::report::summary::{AnswerRow, BoardSummary, QuestionSetSummary};
use crate::report::tables::{self, simulated_mark};
use crate::stats::{Interval, round};
use crate::util::text::one_line;

const TRACK_WIDTH: f64 = 320.0;
const VALUE_WIDTH: f64 = 70.0;
const ROW_HEIGHT: f64 = 24.0;
const AXIS_HEIGHT: f64 = 40.0;
const CHAR_WIDTH: f64 = 7.0;
const LEAST_LABEL_WIDTH: f64 = 130.0;
const MAX_NAME_BYTES: usize = 40;

struct IntervalRow {
    label: String,
    colour: String,
    point: f64,
    interval: Interval,
}

pub fn rates(board: &BoardSummary, is_simulated: bool) -> Option<Plot> {
    let rows = tables::shown_order(board).into_iter().filter_map(|row| {
        let label = one_line(&row.method.name, MAX_NAME_BYTES);
        Some(IntervalRow { label, colour: colour(board, &row.method), point: row.score?, interval: row.ci95? })
    });
    let title = format!("{}{}", board.label, simulated_mark(is_simulated));
    let note = match board.race {
        Some(_) => "Each rate is on the rounds that its method played. The 95% intervals allow for the stopping.",
        None => "Lines are 95% intervals.",
    };
    draw(title, "Strict Success Rate, %", [0.0, 100.0], rows.collect(), note)
}

pub fn accuracies(set: &QuestionSetSummary, rows: &[AnswerRow]) -> Option<Plot> {
    let rows = tables::shown_answers(set, rows).into_iter().filter_map(|row| {
        let label = one_line(&row.method.name, MAX_NAME_BYTES);
        Some(IntervalRow { label, colour: "c0".into(), point: row.score?, interval: row.ci95? })
    });
    let title = format!("Type I{}", simulated_mark(set.simulated));
    draw(title, "Contract Accuracy, %", [0.0, 100.0], rows.collect(), "Lines are 95% intervals.")
}

/// Each method less the first, which is no control if the board has it.
pub fn gains(board: &BoardSummary, is_simulated: bool) -> Option<Plot> {
    let baseline = &board.comparisons.first()?.b;
    let rows = tables::shown_order(board).into_iter().filter_map(|row| {
        let pair = board.comparisons.iter().find(|pair| pair.b == *baseline && pair.a == row.method.name)?;
        let label = one_line(&pair.a, MAX_NAME_BYTES);
        Some(IntervalRow {
            label,
            colour: colour(board, &row.method),
            point: pair.difference,
            interval: pair.ci95_adjusted?,
        })
    });
    let rows: Vec<_> = rows.collect();
    let reach = rows.iter().flat_map(|row| row.interval).fold(1.0, |reach: f64, end| reach.max(end.abs()));
    let reach = (reach / 10.0).ceil() * 10.0;
    let title = format!("{}: points over {}{}", board.label, one_line(baseline, 28), simulated_mark(is_simulated));
    let note = "Lines are 95% intervals for all pairs at once. One that is clear of zero is significant.";
    draw(title, "Difference, points", [-reach, reach], rows, note)
}

fn draw(
    title: String,
    axis: &str,
    [least, most]: Interval,
    rows: Vec<IntervalRow>,
    note: &'static str,
) -> Option<Plot> {
    let longest = rows.iter().map(|row| row.label.chars().count()).max()?;
    let left = (CHAR_WIDTH * longest as f64 + 24.0).max(LEAST_LABEL_WIDTH);
    let bottom = ROW_HEIGHT * rows.len() as f64;
    let width = left + TRACK_WIDTH + VALUE_WIDTH;
    let x = |value: f64| round(left + TRACK_WIDTH * (value - least) / (most - least), 1);
    let shapes = html! {
        @for tick in (0..=4).map(|quarter| least + (most - least) * f64::from(quarter) / 4.0) {
            line class=(if tick == 0.0 && least < 0.0 { "zero" } else { "rule" }) x1=(x(tick)) x2=(x(tick)) y1="0" y2=(bottom) {}
            text.tick x=(x(tick)) y=(bottom + 15.0) text-anchor="middle" { (tick) }
        }
        text.tick x=(left + TRACK_WIDTH / 2.0) y=(bottom + AXIS_HEIGHT - 7.0) text-anchor="middle" { (axis) }
        @for (place, row) in rows.iter().enumerate() {
            @let y = ROW_HEIGHT * (place as f64 + 0.5);
            text x=(left - 14.0) y=(y + 4.0) text-anchor="end" { (row.label) }
            g class=(row.colour) {
                line.spread x1=(x(row.interval[0])) x2=(x(row.interval[1])) y1=(y) y2=(y) {}
                circle cx=(x(row.point)) cy=(y) r="5" {}
            }
            text x=(width - 8.0) y=(y + 4.0) text-anchor="end" { (format!("{:.2}", row.point)) }
        }
    };
    Some(Plot { title, width, height: bottom + AXIS_HEIGHT, shapes, note })
}
