//! Adds methods to a plan. One that it has must be unchanged, but its server may have moved.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::config::WantedMethod;
use crate::model::{self, prices};
use crate::plan::{Method, MethodSettings, ModelTerms, Plan};
use crate::protocol::message::Role;
use crate::protocol::money::Price;
use crate::protocol::names::ControllerName;
use crate::protocol::prompts::{Packets, Prompts};
use crate::protocol::sampling::Route;
use crate::runner;

/// With `is_implied`, no Controller was named, and `wanted` are only the default `none`.
pub fn add_methods(plan: &mut Plan, wanted: &[WantedMethod], is_implied: bool) -> Result<()> {
    let stored = plan.methods.clone();
    let has_controllers = stored.iter().any(|method| method.is_named || method.controller != ControllerName::None);
    for WantedMethod { method, prices } in wanted {
        let mut method = method.clone();
        let is_same = |known: &Method| known.name == method.name && known.worker == method.worker;
        let place = plan.methods.iter().position(is_same);
        let peers = match place {
            Some(place) => vec![&plan.methods[place]],
            None => peers(&method, &stored, wanted),
        };
        for peer in peers {
            // A panel of format 1 keeps its rule for the Worker's time.
            method.uses_task_time &= peer.uses_task_time;
            ensure_alike(plan, peer, &method, place.is_some_and(|place| place >= stored.len()))?;
        }
        move_servers(plan, &method);
        let given = prices::PriceFile::read(prices.as_deref())?;
        match place {
            Some(place) if !plan.methods[place].controller_dir.as_deref().is_some_and(Path::is_dir) => {
                plan.methods[place].controller_dir.clone_from(&method.controller_dir);
            }
            Some(_) => {}
            None if is_implied && has_controllers => {
                let is_known = stored.iter().any(|known| known.worker == method.worker);
                ensure!(is_known, "name the Controllers that are to steer {}, with --controller", method.worker);
            }
            None => {
                if let Some(sibling) = stored.iter().find(|known| are_siblings(known, &method)) {
                    inherit_routes(&mut method, sibling, &plan.methods);
                }
                let mut others = plan.methods.iter().chain(wanted.iter().map(|wanted| &wanted.method));
                method.set_id(others.any(|other| other.name == method.name && other.worker != method.worker));
                add_method(plan, method.clone(), &[], &given)?;
            }
        }
        let is_meant = |known: &&mut Method| known.name == method.name || are_siblings(known, &method);
        plan.methods.iter_mut().filter(is_meant).try_for_each(|known| complete_prices(known, &given))?;
    }
    Ok(())
}

/// Whether flags made both, for one Worker. Such methods differ in their Controllers alone.
fn are_siblings(a: &Method, b: &Method) -> bool {
    !a.is_named && !b.is_named && a.worker == b.worker
}

/// The stored methods whose settings a new one must share.
fn peers<'a>(new: &Method, stored: &'a [Method], wanted: &[WantedMethod]) -> Vec<&'a Method> {
    let is_related = |other: &Method| if new.is_named { other.name == new.name } else { !other.is_named };
    let related: Vec<_> = stored.iter().filter(|known| is_related(known)).collect();
    // A Worker is added by naming it beside one that the panel has. Alone, it is taken for a mistake.
    let is_beside =
        |known: &&Method| wanted.iter().any(|it| is_related(&it.method) && it.method.worker == known.worker);
    match related.iter().any(is_beside) {
        true => related.into_iter().filter(|known| known.worker == new.worker).collect(),
        false => related,
    }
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

fn ensure_alike(plan: &Plan, peer: &Method, method: &Method, is_in_one_command: bool) -> Result<()> {
    let name = &method.name;
    let is_namesake = peer.name == *name;
    let changes = changes(plan, peer, method).into_iter().filter(|(setting, _)| is_namesake || setting != "controller");
    let changes = changes.map(|(_, change)| change).collect::<Vec<_>>().join("; ");
    match () {
        () if changes.is_empty() => Ok(()),
        () if is_in_one_command => bail!("two different methods are named `{name}`; rename the one in the plan file"),
        () if is_namesake => bail!(
            "the method `{name}` was run with other settings: {changes}. Use the same ones, `looparena resume`, \
             a new name for it in a plan file, or another -o"
        ),
        () => bail!(
            "the panel's `{}` was run with other settings than `{name}` would be: {changes}. Use the same ones, \
             or name the new method in a plan file to compare the two",
            peer.name
        ),
    }
}

/// Gives stored methods the addresses and keys that are now given for their models. A named method has just what its
/// file says, and the others keep what no flag replaces.
fn move_servers(plan: &mut Plan, wanted: &Method) {
    let is_same = |known: &Method| known.name == wanted.name && known.worker == wanted.worker;
    for known in plan.methods.iter_mut().filter(|known| is_same(known) || are_siblings(known, wanted)) {
        let before = known.clone();
        for given in wanted.models().filter(|given| wanted.is_named || given.route != Route::default()) {
            for role in Role::ALL {
                let follows_worker = given.role == Role::Worker && before.routes[role] == before.routes.worker;
                let has_provider = before.model(role).is_some_and(|model| model.provider == given.name.provider);
                if has_provider && (role == given.role || follows_worker) {
                    known.routes[role] = given.route.clone();
                }
            }
        }
        for (old, new) in before.models().zip(known.models()).filter(|(old, new)| old != new) {
            if let Some((from, to)) = model::base_url(&old).zip(model::base_url(&new)).filter(|(from, to)| from != to) {
                runner::warn_of_new_address(&new.name, &from, &to);
            }
        }
    }
}

/// Gives each model that has no route the one that `source`, or another of `known`, has for its provider.
pub(super) fn inherit_routes(method: &mut Method, source: &Method, known: &[Method]) {
    let source = known.iter().find(|known| known.id == source.id).unwrap_or(source);
    for model in method.clone().models().filter(|model| model.route == Route::default()) {
        let role = model.role;
        let same_model = known.iter().filter(|other| source.is_named && other.model(role) == Some(&model.name));
        let siblings = known.iter().filter(|other| are_siblings(other, source));
        let in_role = [source].into_iter().chain(same_model).chain(siblings).filter_map(|other| other.model_spec(role));
        let mut candidates = in_role.chain(source.model_spec(Role::Worker));
        let found = candidates.find(|other| other.name.provider == model.name.provider);
        method.routes[role] = found.map(|other| other.route).unwrap_or_default();
    }
}

/// Tries its prompts, and fixes its models' prices and defaults: as the plan or `earlier` has them, or else as they are now.
pub(super) fn add_method(
    plan: &mut Plan,
    mut method: Method,
    earlier: &[Method],
    given: &prices::PriceFile,
) -> Result<()> {
    let packets = if method.model(Role::Reporter).is_some() { Packets::Reported } else { Packets::Unreported };
    let prompts = Prompts::new(&plan.templates_of(&method));
    let tried = prompts.and_then(|prompts| prompts.validate(method.controller.model().map(|_| packets)));
    tried.with_context(|| format!("a prompt of the method `{}` is faulty", method.name))?;
    method.terms = <_>::default();
    for model in method.clone().models() {
        let known = || {
            let methods = earlier.iter().chain(&plan.methods);
            methods.flat_map(|other| other.models().map(move |spec| (&other.terms[spec.role], spec)))
        };
        let defaults = known().filter(|(_, other)| *other == model).find_map(|(terms, _)| terms.defaults);
        let mut same_server = known().filter(|(_, other)| other.name == model.name && other.route == model.route);
        // A named method may have a price of its own, such as a batch tier's.
        let has_own_price =
            method.is_named && given.price(&model.name, &model::listed_name(&model.name, &model.route))?.is_some();
        method.terms[model.role] = ModelTerms {
            defaults: Some(defaults.map_or_else(|| model::defaults(&model), Ok)?),
            price: same_server.find_map(|(terms, _)| terms.price.clone()).filter(|_| !has_own_price),
        };
    }
    complete_prices(&mut method, given)?;
    plan.methods.push(method);
    Ok(())
}

/// Gives a price to each model that has none. Those that the plan has are frozen.
pub fn add_prices(plan: &mut Plan, file: Option<&Path>) -> Result<()> {
    let given = prices::PriceFile::read(file)?;
    plan.methods.iter_mut().try_for_each(|method| complete_prices(method, &given))
}

fn complete_prices(method: &mut Method, given: &prices::PriceFile) -> Result<()> {
    for model in method.clone().models() {
        let name = &model.name;
        let listed_name = model::listed_name(name, &model.route);
        match &mut method.terms[model.role].price {
            Some(frozen) => {
                let is_same = |price: Price| *frozen == price || *frozen == price.basic();
                let is_kept = given.price(name, &listed_name)?.is_none_or(is_same);
                ensure!(is_kept, "the price of {name} differs from the one frozen in the plan: {}", json!(frozen));
            }
            missing => *missing = given.or_listed(name, &listed_name)?,
        }
    }
    Ok(())
}
