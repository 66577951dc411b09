//! Scatter charts, as SVG that takes its colours from the page.

use maud::html;

use super::plot::Plot;
use crate::protocol::setting::Setting;
use crate::report::method::MethodInfo;
use crate::report::summary::{BoardSummary, GroupSummary, Row};
use crate::report::tables::simulated_mark;
use crate::stats::{Interval, round};
use crate::util::text::one_line;

const COLOURS: usize = 8;
const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 340.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 44.0;
const LINE_HEIGHT: f64 = 14.0;
const CHAR_WIDTH: f64 = 6.6;

/// The class that gives a method its colour. Reference policies are grey.
pub fn colour(board: &BoardSummary, method: &MethodInfo) -> String {
    let mut controllers = board.rows.iter().filter(|row| row.method.is_ranked);
    controllers
        .position(|row| row.method == *method)
        .map_or("reference".into(), |place| format!("c{}", place % COLOURS))
}

struct Point<'a> {
    method: &'a MethodInfo,
    colour: String,
    at: [f64; 2],
    spread: [Option<Interval>; 2],
    is_on_frontier: bool,
}

/// In round steps.
struct Axis {
    title: &'static str,
    step: f64,
    steps: std::ops::RangeInclusive<u32>,
}

impl Axis {
    /// A value with no interval is a cost, whose axis starts at zero.
    fn of(title: &'static str, points: &[Point<'_>], side: usize) -> Self {
        let ends = || points.iter().flat_map(|point| point.spread[side].unwrap_or([0.0, point.at[side]]));
        let least = ends().fold(f64::MAX, f64::min);
        let most = ends().fold(0.0, f64::max);
        let (least, most) = if least < most { (least, most) } else { (0.0, most.max(1.0)) };
        let power = 10_f64.powf(((most - least) / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|step| (most - least) / step <= 6.0);
        let step = step.unwrap_or(10.0 * power);
        Self { title, step, steps: (least / step) as u32..=(most / step).ceil() as u32 }
    }

    /// From 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let [first, last] = [*self.steps.start(), *self.steps.end()].map(f64::from);
        (value / self.step - first) / (last - first)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        self.steps.clone().map(|count| round(self.step * f64::from(count), 9))
    }
}

/// Against Worker turns where no cost is known.
pub fn success_against_cost(board: &BoardSummary) -> Option<Plot> {
    let has_costs = board.rows.iter().any(|row| row.cost.cost_usd.is_some_and(|usd| usd > 0.0));
    let (name, axis, effort): (_, _, fn(&Row) -> Option<f64>) = match has_costs {
        true => ("cost", "Mean cost of a run, USD", |row| row.cost.cost_usd),
        false => ("effort", "Worker turns in a mean run (no cost is known)", |row| {
            Some(row.diagnosis.as_ref()?.mean_worker_turns)
        }),
    };
    let points = board.rows.iter().filter_map(|row| {
        Some(Point {
            method: &row.method,
            colour: colour(board, &row.method),
            at: [effort(row)?, row.score?],
            spread: [None, row.ci95],
            is_on_frontier: has_costs && row.on_frontier == Some(true),
        })
    });
    scatter(&format!("Success against {name}"), [axis, "Strict Success Rate, %"], &points.collect::<Vec<_>>())
}

pub fn type2_against_type3(group: &GroupSummary) -> Option<Plot> {
    let slices = group.settings.get(&Setting::Type2)?;
    let wholes = group.settings.get(&Setting::Type3)?;
    let points = wholes.rows.iter().filter_map(|whole| {
        let slice = slices.rows.iter().find(|row| row.method == whole.method)?;
        Some(Point {
            method: &whole.method,
            colour: colour(wholes, &whole.method),
            at: [slice.score?, whole.score?],
            spread: [slice.ci95, whole.ci95],
            is_on_frontier: false,
        })
    });
    scatter("Strict Success Rate in both settings", ["Type II, %", "Type III, %"], &points.collect::<Vec<_>>())
}

fn scatter(title: &str, axes: [&'static str; 2], points: &[Point<'_>]) -> Option<Plot> {
    points.first()?;
    let [across, up] = [0, 1].map(|side| Axis::of(axes[side], points, side));
    let x = |value: f64| round(LEFT + (RIGHT - LEFT) * across.share(value), 1);
    let y = |value: f64| round(BOTTOM - (BOTTOM - TOP) * up.share(value), 1);
    let names: Vec<_> = points.iter().map(|point| one_line(&point.method.name, 28)).collect();
    let spots: Vec<_> = points.iter().map(|point| [x(point.at[0]), y(point.at[1])]).collect();
    let title = format!("{title}{}", simulated_mark(points.iter().any(|point| point.method.simulated)));
    let steps =
        frontier_steps(points.iter().zip(&spots).filter(|(point, _)| point.is_on_frontier).map(|(_, spot)| *spot));
    let frontier: String = steps.iter().map(|(from, to, y)| format!("{from},{y} {to},{y} ")).collect();
    let shapes = html! {
        @for tick in up.ticks() {
            line.rule x1=(LEFT) x2=(RIGHT) y1=(y(tick)) y2=(y(tick)) {}
            text.tick x=(LEFT - 8.0) y=(y(tick) + 4.0) text-anchor="end" { (tick) }
        }
        @for tick in across.ticks() { text.tick x=(x(tick)) y=(BOTTOM + 17.0) text-anchor="middle" { (tick) } }
        text.tick x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" { (across.title) }
        text.tick transform={ "translate(13 " ((TOP + BOTTOM) / 2.0) ") rotate(-90)" } text-anchor="middle" { (up.title) }
        @if !frontier.is_empty() { polyline.frontier points=(frontier) {} }
        @for (point, [cx, cy]) in points.iter().zip(&spots) { g class=(point.colour) {
            @if let Some([low, high]) = point.spread[0] { line.spread x1=(x(low)) x2=(x(high)) y1=(cy) y2=(cy) {} }
            @if let Some([low, high]) = point.spread[1] { line.spread x1=(cx) x2=(cx) y1=(y(low)) y2=(y(high)) {} }
        } }
        @for ((point, [cx, cy]), (name, label)) in points.iter().zip(&spots).zip(names.iter().zip(place_labels(&spots, &names, &steps))) {
            g class=(point.colour) {
                title { (point.method.label()) ": " (round(point.at[0], 4)) ", " (point.at[1]) "%" }
                line.leader x1=(cx) y1=(cy) x2=(label.x) y2=(label.y) {}
                circle cx=(cx) cy=(cy) r="5" {}
                // The first keeps lines from running through the second.
                @for is_halo in [true, false] {
                    text.halo[is_halo] x=(label.x) y=(label.y + 4.0) text-anchor=(if label.x < *cx { "end" } else { "start" }) { (name) }
                }
            }
        }
    };
    let note = match frontier.is_empty() {
        true => "Lines are 95% intervals.",
        false => "Lines are 95% intervals. The dashed frontier is the best rate seen at each cost or less.",
    };
    Some(Plot { title, width: WIDTH, height: HEIGHT, shapes, note })
}

/// The two ends of something level, and its height.
type Stretch = (f64, f64, f64);

/// From each spot to the next, and from the last to the right edge.
fn frontier_steps(spots: impl Iterator<Item = [f64; 2]>) -> Vec<Stretch> {
    let mut spots: Vec<_> = spots.collect();
    spots.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let ends = spots.iter().skip(1).map(|[x, _]| *x).chain([RIGHT]);
    spots.iter().zip(ends).map(|([x, y], end)| (*x, end, *y)).collect()
}

/// The middle of the label's end that is next to its point.
struct Label {
    x: f64,
    y: f64,
}

/// Each goes in the nearest place where it covers no point, none of the lines and no earlier label.
fn place_labels(spots: &[[f64; 2]], names: &[String], lines: &[Stretch]) -> Vec<Label> {
    let mut taken: Vec<_> = spots.iter().map(|&[x, y]| (x - 6.0, x + 6.0, y)).chain(lines.iter().copied()).collect();
    let place = |(&[x, y], name): (&[f64; 2], &String)| {
        let width = CHAR_WIDTH * name.chars().count() as f64;
        let sides = [(x + 9.0, x + 9.0 + width), (x - 9.0 - width, x - 9.0)];
        let shifts = (0..20).flat_map(|count| [-1.0, 1.0].map(|sign| sign * f64::from(count) * LINE_HEIGHT / 2.0));
        let is_free = |&(from, to, y): &Stretch| {
            let overlaps = |other: &Stretch| from < other.1 && other.0 < to && (y - other.2).abs() < LINE_HEIGHT;
            from >= LEFT && to <= WIDTH && (TOP - 8.0..=BOTTOM).contains(&y) && !taken.iter().any(overlaps)
        };
        let mut places = shifts.flat_map(|shift| sides.map(|(from, to)| (from, to, y + shift)));
        let (from, to, at) = places.find(is_free).unwrap_or((x + 9.0, x + 9.0 + width, y));
        taken.push((from, to, at));
        Label { x: round(if from > x { from } else { to }, 1), y: round(at, 1) }
    };
    spots.iter().zip(names).map(place).collect()
}
