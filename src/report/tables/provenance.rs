//! What the results were made with: versions, models, prices, prompts, tasks and commands.

use super::{Builder, Table};
use crate::report::provenance::{MethodProvenance, ModelProvenance, PanelProvenance};
use crate::report::summary::{GroupSummary, Summary};
use crate::util::text::{counted, head};

pub const PROVENANCE: &str = "How to repeat this";
const HASH_BYTES: usize = 12;

fn short(hash: &str) -> String {
    head(hash, HASH_BYTES).into()
}

fn joined<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

pub fn provenance_sentences(group: &GroupSummary, summary: &Summary) -> Vec<String> {
    let mut sentences = vec![format!("This report is by looparena {}.", summary.looparena_version)];
    for panel in &group.provenance {
        sentences.push(format!(
            "{} was run by looparena {} with seed {}, on {} whose combined hash is {}.",
            panel.folder,
            joined(&panel.looparena_versions),
            panel.seed,
            counted(panel.tasks.len(), "case"),
            short(&panel.tasks_hash)
        ));
        sentences.extend(panel.commands.iter().map(|command| format!("Command: {command}")));
        sentences.extend(
            panel.commands.is_empty().then(|| "Its command was not recorded; its plan.json has every setting.".into()),
        );
    }
    sentences
}

pub fn models_and_prompts(group: &GroupSummary) -> Vec<Table> {
    let methods = || group.provenance.iter().flat_map(|panel| &panel.methods);
    let mut models = Vec::<&ModelProvenance>::new();
    for model in methods().flat_map(|method| &method.models) {
        let is_same = |known: &&ModelProvenance| {
            known.model == model.model && known.versions == model.versions && known.price == model.price
        };
        models.extend((!models.iter().any(is_same)).then_some(model));
    }
    let rate = |usd: f64| format!("${usd}");
    let models = Builder::new("Models, and their prices for a million tokens", models)
        .words("Model", |used| used.model.clone())
        .optional_words("Answered as", |used| (!used.versions.is_empty()).then(|| joined(&used.versions)))
        .figure("Input", |used| Some(used.price.as_ref().map_or("unknown".into(), |price| rate(price.input))))
        .figure("Cached input", |used| used.price.as_ref()?.cached_input.map(rate))
        .figure("Output", |used| used.price.as_ref().map(|price| rate(price.output)))
        .note("Some prices depend on a request's size; the JSON has each tier.", |used| {
            used.price.as_ref().is_some_and(|price| !price.tiers.is_empty())
        });
    let own = |method: &&MethodProvenance| match method.own_prompts.as_slice() {
        [] => "built-in".into(),
        names => format!("its own {}", joined(names)),
    };
    let prompts = Builder::new("Prompts", methods())
        .words("Method", |method| method.method.clone())
        .words("Hash", |method| short(&method.prompts_hash))
        .words("Templates", own);
    [models.finish(), prompts.finish()].into_iter().flatten().collect()
}

/// The first `most` of them.
pub fn task_hashes(group: &GroupSummary, most: usize) -> Option<Table> {
    let tasks = group.provenance.iter().flat_map(|panel: &PanelProvenance| &panel.tasks);
    let tasks: std::collections::BTreeSet<_> = tasks.collect();
    Builder::new("Task hashes", tasks.iter().take(most))
        .words("Case", |(id, _)| (*id).clone())
        .words("Hash", |(_, hash)| short(hash))
        .note(&format!("The JSON and the page have all {}.", tasks.len()), |_| tasks.len() > most)
        .finish()
}

/// All of it as lines of text, for a format that can hold it only as comments.
pub fn provenance_lines(group: &GroupSummary, summary: &Summary) -> Vec<String> {
    let mut lines = provenance_sentences(group, summary);
    for table in models_and_prompts(group).into_iter().chain(task_hashes(group, usize::MAX)) {
        let cells = |place| table.row(place).map(|(column, cell)| format!("{}: {cell}", column.header));
        lines.push(format!("{}:", table.caption));
        lines.extend((0..table.row_count()).map(|place| cells(place).collect::<Vec<_>>().join("; ")));
    }
    lines
}
