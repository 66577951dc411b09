//! Naming a plan file does not show that the user wrote it. One that may be someone else's cannot redirect a key, widen
//! a sandbox or run a command until the user has confirmed it.

use anyhow::{Result, bail};

use super::grants::Grants;
use crate::config::{Layer, MethodOptions, PanelConfig, PlanFile, WantedMethod};
use crate::model::{Approval, Catalog, Provenance, UserVariables, variable_names};
use crate::protocol::sampling::{ModelSpec, Route};
use crate::util::text::shell_word;

/// All that the file asks for, and the approval that would confirm it.
pub fn plan_file_grants(file: &PlanFile) -> Result<(Grants, Approval)> {
    let config = file.under(&Layer::default())?;
    let grants = Grants::of_config(&config).with(route_grants(&config));
    // Which key goes to an address depends on the providers that the file names.
    let providers = config.method_options().filter(|_| !route_grants(&config).is_empty()).map(|(name, options)| {
        let workers = options.all_workers().filter_map(|worker| worker.model());
        let controllers = options.controllers.iter().filter_map(|controller| controller.model());
        let models = workers.chain(controllers).chain(options.reporter.iter().flat_map(|reporter| &reporter.0));
        format!("{name:?} {:?}", Vec::from_iter(models.map(|model| &model.provider)))
    });
    let approval = Approval::of_file(&file.path, grants.texts().chain(providers));
    Ok((grants, approval))
}

pub fn ensure_plan_file_trusted(file: &PlanFile, flags: &Layer) -> Result<()> {
    let config = file.under(flags)?;
    let by_flags = PlanFile::default().under(flags)?;
    let wider = Grants::of_config(&config).without(&Grants::of_config(&by_flags));
    let mut routes = route_grants(&config).without(&route_grants(&by_flags));
    if !routes.is_empty() && !redirects_a_key(&config, &by_flags.options.method)? {
        routes = Grants::default();
    }
    if (wider.is_empty() && routes.is_empty()) || plan_file_grants(file)?.1.is_given() {
        return Ok(());
    }
    let why = match Provenance::of(&file.path) {
        Provenance::Own => return Ok(()),
        Provenance::Unknown => "is in no folder that git tracks",
        Provenance::Shared => "is tracked by git or is another user's",
    };
    let needed = routes.with(wider);
    let models: Vec<_> = config.methods()?.iter().flat_map(|wanted| wanted.method.models()).collect();
    let asked: String = needed.lines().chain(Catalog::describe(&models)).map(|line| format!("\n  {line}")).collect();
    bail!(
        "{} {why}, so it may have come from someone else. It asks for:{asked}\n\
         If you wrote it, or want all that, confirm it once and give your command again: looparena trust {}",
        file.path.display(),
        shell_word(&file.path)
    )
}

fn route_grants(config: &PanelConfig) -> Grants {
    let mut grants = Grants::default();
    for (name, options) in config.method_options() {
        // A method can pair the flags' address with another provider's key, so a flag never covers what it says.
        let flag = |flag: &str| name.map_or_else(|| flag.to_owned(), |name| format!("in the method {name:?}, {flag}"));
        for (prefix, route) in [("--", options.models.route()), ("--controller-", options.controller_route())] {
            grants.add(&flag(&format!("{prefix}base-url")), route.base_url);
            grants.add(&flag(&format!("{prefix}base-url-env")), route.base_url_env);
            grants.add(&flag(&format!("{prefix}api-key-env")), route.api_key_env);
        }
        grants.add(&flag("--set"), secret_headers(options).iter().map(|(name, it)| format!("header.{name}=env:{it}")));
    }
    grants
}

fn secret_headers(options: &MethodOptions) -> Vec<(String, String)> {
    let sampling = options.models.sampling().unwrap_or_default();
    let headers = sampling.values().flat_map(|role| role.secret_headers());
    headers.map(|(name, variable)| (name.to_owned(), variable.to_owned())).collect()
}

/// Whether a secret that is set would go to an address that the file gives, or that was not set for it. Variables whose
/// names begin with the same word, such as `GATEWAY_KEY` and `GATEWAY_URL`, were set for each other.
fn redirects_a_key(config: &PanelConfig, flags: &MethodOptions) -> Result<bool> {
    let variables = UserVariables::load()?;
    let named_sampling = flags.models.sampling()?;
    let is_redirected = |model: ModelSpec, own: Option<&MethodOptions>| {
        let ModelSpec { role, name, sampling, route } = &model;
        let (address, key) = variable_names(name, route);
        let gives_address =
            |it: &MethodOptions| [&it.models.base_url, &it.controller_base_url].contains(&&route.base_url);
        // The flags' address may be for another provider than that of a method which repeats it.
        let is_address_named = gives_address(flags) && !own.is_some_and(gives_address);
        let is_users_address = route.base_url.is_none() || is_address_named;
        let address = if route.base_url.is_some() { variable_names(name, &Route::default()).0 } else { address };
        let is_paired = address.split('_').next() == key.split('_').next();
        let sends_header = sampling.secret_headers().next().is_some();
        let is_header_named = sampling.secret_headers().eq(named_sampling[*role].secret_headers());
        (sends_header && !(is_header_named && is_users_address && is_paired))
            || (variables.get(&key).is_some() && !(is_paired && is_users_address))
    };
    Ok(config.methods()?.iter().any(|WantedMethod { method, .. }| {
        let own = config.method_options().find(|(name, _)| method.is_named && *name == Some(&method.name));
        method.models().any(|model| !model.name.is_simulated() && is_redirected(model, own.map(|(_, own)| own)))
    }))
}
