//! Adds the methods that a command asks for to a plan. One that the plan has must be unchanged.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{routes, terms};
use crate::config::WantedMethod;
use crate::model::prices::PriceFile;
use crate::plan::{Method, MethodSettings, Plan, ProgramFiles, rehash};
use crate::protocol::message::Role;
use crate::protocol::names::ControllerName;
use crate::protocol::prompts::{self, Packets, Prompts};

/// With `is_implied`, the command named no method, and `wanted` are only the default `none`.
pub fn add_methods(plan: &mut Plan, wanted: &[WantedMethod], is_implied: bool) -> Result<()> {
    let stored = plan.methods.clone();
    let adds_none = stored.iter().all(|known| !known.is_named && known.controller == ControllerName::None);
    for WantedMethod { method, prices } in wanted {
        let is_clash =
            |other: &WantedMethod| other.method.is_same_as(method) && other.method.is_named != method.is_named;
        ensure!(
            !wanted.iter().any(is_clash),
            "two methods are named `{}`; rename the one in the plan file",
            method.name
        );
        let mut method = method.clone();
        for known in must_match(&method, &stored, wanted) {
            // A method that began with no regard to a task's own time, as all did in 0.1.0, keeps to that.
            method.uses_task_time &= known.uses_task_time;
            ensure_unchanged(plan, known, &method)?;
        }
        routes::update(plan, &method);
        let prices = PriceFile::read(prices.as_deref())?;
        let sibling = stored.iter().find(|known| known.is_sibling_of(&method));
        match plan.methods.iter_mut().find(|known| known.is_same_as(&method)) {
            Some(known) => keep_program(known, &method)?,
            None if is_implied && !adds_none => ensure!(
                sibling.is_some(),
                "none of its methods is one that these flags describe; give its --plan or a --controller, or use \
                 `looparena resume`"
            ),
            None => {
                sibling.inspect(|sibling| routes::inherit(&mut method, sibling, &plan.methods));
                let mut others = plan.methods.iter().chain(wanted.iter().map(|wanted| &wanted.method));
                method.set_id(others.any(|other| other.name == method.name && other.worker != method.worker));
                add_method(plan, method.clone(), None, &prices)?;
            }
        }
        let described =
            plan.methods.iter_mut().filter(|known| known.is_same_as(&method) || known.is_sibling_of(&method));
        described.into_iter().try_for_each(|known| terms::complete_prices(known, &prices))?;
    }
    Ok(())
}

/// The stored methods whose settings this one must have: its earlier self, or else those that only their Controllers
/// or Workers set apart from it.
fn must_match<'a>(method: &Method, stored: &'a [Method], wanted: &[WantedMethod]) -> Vec<&'a Method> {
    if let Some(known) = stored.iter().find(|known| known.is_same_as(method)) {
        return vec![known];
    }
    let is_related = |other: &Method| if method.is_named { other.name == method.name } else { !other.is_named };
    let mut related: Vec<_> = stored.iter().filter(|known| is_related(known)).collect();
    // A Worker is added by naming it beside one that the panel has. Alone, it is taken for a changed setting.
    let workers: Vec<_> = wanted.iter().map(|it| &it.method).filter(|it| is_related(it)).map(|it| &it.worker).collect();
    if related.iter().any(|known| workers.contains(&&known.worker)) {
        related.retain(|known| known.worker == method.worker);
    }
    related
}

/// Each setting that both use with another value, as "NAME was A, and is now B".
pub(super) fn changes(plan: &Plan, before: &Method, now: &Method) -> Vec<(String, String)> {
    let [before, now] = [before, now].map(|method| plan.settings_of(method));
    let describe = |name: &str| match (name.starts_with("prompt "), before.get(name), now.get(name)) {
        (false, Some(before), Some(now)) => format!("{name} was {before}, and is now {now}"),
        _ => format!("the {name} differs"),
    };
    MethodSettings::differing(&[&before, &now]).into_iter().map(|name| (name.to_owned(), describe(name))).collect()
}

fn ensure_unchanged(plan: &Plan, known: &Method, method: &Method) -> Result<()> {
    let name = &method.name;
    let has_same_name = known.name == *name;
    let mut changes = changes(plan, known, method);
    changes.retain(|(setting, _)| has_same_name || setting != "controller");
    let changes = changes.into_iter().map(|(_, change)| change).collect::<Vec<_>>().join("; ");
    match () {
        () if changes.is_empty() => Ok(()),
        () if has_same_name => bail!(
            "the method `{name}` was run with other settings: {changes}. Use the same ones, `looparena resume`, \
             a new name for it in a plan file, or another -o"
        ),
        () => bail!(
            "the panel's `{}` was run with other settings than `{name}` would be: {changes}. Use the same ones, \
             or name the new method in a plan file to compare the two",
            known.name
        ),
    }
}

/// A `cmd:` Controller stays in the folder where it was first named, for as long as that folder is there.
fn keep_program(known: &mut Method, wanted: &Method) -> Result<()> {
    let Some(here) = &wanted.controller_dir else { return Ok(()) };
    let Some(first) = known.controller_dir.as_deref().filter(|first| first.is_dir()) else {
        known.controller_dir = Some(here.clone());
        return Ok(());
    };
    ensure!(
        !is_another_program(&known.controller, first, here),
        "the method `{}` was run in {}, and its command names other files here. Run it from there, or give this \
         program a name of its own in a plan file",
        known.name,
        first.display()
    );
    Ok(())
}

/// Whether a `cmd:` Controller names a file in `here` that is not the same in `first`.
pub(super) fn is_another_program(controller: &ControllerName, first: &Path, here: &Path) -> bool {
    let files = controller.command().filter(|_| first != here).map(|command| ProgramFiles::named_by(command, here));
    files.is_some_and(|files| files.hashes != rehash(&files.hashes, first))
}

/// Tries its prompts, and fixes its models' prices and defaults. For a fork's method, `origin` is the original plan and
/// the method that it continues.
pub(super) fn add_method(
    plan: &mut Plan,
    mut method: Method,
    origin: Option<(&Plan, &Method)>,
    prices: &PriceFile,
) -> Result<()> {
    // A panel that began with an earlier version lacks the templates that have been added since.
    plan.prompts = prompts::built_in().into_iter().chain(std::mem::take(&mut plan.prompts)).collect();
    let packets = if method.model(Role::Reporter).is_some() { Packets::Reported } else { Packets::Unreported };
    let prompts = Prompts::new(&plan.templates_of(&method));
    let tried = prompts.and_then(|prompts| prompts.validate(method.controller.model().map(|_| packets)));
    tried.with_context(|| format!("a prompt of the method `{}` is faulty", method.name))?;
    let earlier = origin.into_iter().flat_map(|(original, _)| &original.methods);
    let known: Vec<_> = earlier.chain(&plan.methods).collect();
    terms::resolve(&mut method, origin.map(|(_, parent)| parent), &known, prices)?;
    plan.methods.push(method);
    Ok(())
}

/// Puts the method in place of a drive's only one. A model that both have keeps its price and defaults.
pub fn replace_method(plan: &mut Plan, method: Method, prices: Option<&Path>) -> Result<()> {
    let stored = plan.clone();
    let earlier = plan.methods.pop().context("the plan has no method")?;
    add_method(plan, method, Some((&stored, &earlier)), &PriceFile::read(prices)?)
}
