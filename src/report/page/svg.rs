//! A report's plots as SVG files.

use super::plot::{Plot, svg_file};
use super::{chart, interval_plot, race};
use crate::report::summary::Summary;
use crate::report::tables;

pub struct SvgFile {
    pub name: String,
    pub text: String,
}

/// A plot, after its file's name.
type NamedPlot = (String, Plot);

/// The plots of each group, with what that group was made with.
fn plots(summary: &Summary) -> Vec<(Vec<NamedPlot>, Vec<String>)> {
    let mut groups = Vec::new();
    for (number, group) in (1..).zip(summary.groups()) {
        let prefix = if number > 1 { format!("group{number}-") } else { String::new() };
        let mut plots = Vec::new();
        let mut add =
            |name: String, plot: Option<Plot>| plots.extend(plot.map(|plot| (format!("{prefix}{name}"), plot)));
        for (setting, board) in &group.settings {
            add(format!("{setting}-rates"), interval_plot::rates(board, group.simulated));
            add(format!("{setting}-differences"), interval_plot::gains(board, group.simulated));
            add(format!("{setting}-race"), board.race.as_ref().map(|summary| race::evidence_plot(board, summary)));
            let with_setting = |plot: Plot| Plot { title: format!("{}: {}", board.label, plot.title), ..plot };
            add(format!("{setting}-cost"), chart::success_against_cost(board).map(with_setting));
        }
        add("type2-type3".into(), chart::type2_against_type3(group));
        let description = [group.title.clone()].into_iter().chain(group.notes.clone());
        groups.push((plots, description.chain(tables::provenance_lines(group, summary)).collect()));
    }
    for set in &summary.question_sets {
        let named = |plot| (format!("type1-set{}", set.question_set), plot);
        groups.push((Vec::from_iter(interval_plot::accuracies(set, &summary.type1).map(named)), Vec::new()));
    }
    groups
}

pub fn svg_files(summary: &Summary) -> Vec<SvgFile> {
    let mut files = Vec::new();
    for (plots, description) in plots(summary) {
        files.extend(
            plots
                .iter()
                .map(|(name, plot)| SvgFile { name: format!("{name}.svg"), text: svg_file(&[plot], &description) }),
        );
    }
    files
}

/// All the plots in one file. `None` if there are none.
pub fn svg_sheet(summary: &Summary) -> Option<String> {
    let (groups, descriptions): (Vec<_>, Vec<_>) = plots(summary).into_iter().unzip();
    let plots: Vec<_> = groups.iter().flatten().map(|(_, plot)| plot).collect();
    (!plots.is_empty()).then(|| svg_file(&plots, &descriptions.concat()))
}
