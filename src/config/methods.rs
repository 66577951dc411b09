//! Turns options into the methods that they ask for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::method::MethodOptions;
use super::sandbox::mountable;
use crate::model;
use crate::plan::Method;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::names::{ControllerName, ModelName, WorkerName};
use crate::protocol::prompts::{self, Templates};
use crate::protocol::sampling::Route;
use crate::util::disk;

/// A method that is not yet in a plan, so that it has no id, prices or defaults.
pub struct WantedMethod {
    pub method: Method,
    pub prices: Option<PathBuf>,
}

/// `[methods.NAME]`.
pub struct NamedOptions {
    pub name: String,
    /// What the table itself says.
    pub own: MethodOptions,
    /// The same, over the flags and the top of the file.
    pub merged: MethodOptions,
}

/// One method, before any file that it names is read.
pub struct Choice<'a> {
    named: Option<&'a NamedOptions>,
    options: &'a MethodOptions,
    worker: &'a WorkerName,
    controller: &'a ControllerName,
}

/// Worker by Worker, and for each the Controllers of `top` and then the named methods.
pub fn choices<'a>(top: &'a MethodOptions, named: &'a [NamedOptions]) -> Result<Vec<Choice<'a>>> {
    const NONE: &[ControllerName] = &[ControllerName::None];
    let controllers = if top.controllers.is_empty() && named.is_empty() { NONE } else { &top.controllers };
    ensure!(
        controllers.is_empty() || !top.workers.is_empty(),
        "no model is named to write the code; name the Worker with --worker, as in `--worker openai/gpt-5.4-mini`"
    );
    let mut choices = Vec::new();
    for worker in &top.workers {
        choices.extend(controllers.iter().map(|controller| Choice { named: None, options: top, worker, controller }));
    }
    for method in named {
        let name = &method.name;
        let controller = match method.own.controllers.as_slice() {
            [controller] => controller,
            [] if top.controllers.is_empty() => &NONE[0],
            _ => bail!("the method `{name}` must name one `controller`, which may be \"none\""),
        };
        let options = &method.merged;
        ensure!(!options.workers.is_empty(), "the method `{name}` has no Worker; give it a `worker`, or use --worker");
        choices.extend(options.workers.iter().map(|worker| Choice {
            named: Some(method),
            options,
            worker,
            controller,
        }));
    }
    for choice in &choices {
        choice.check().map_err(|error| choice.in_context(error))?;
    }
    top.loop_flags.check(choices.iter().map(|choice| choice.controller))?;
    let is_for_an_agent = |options: &MethodOptions| !options.agent_env.is_empty() || !options.agent_dirs.is_empty();
    let has_agent = |options: &MethodOptions| options.all_workers().any(|worker| worker.agent().is_some());
    let is_used = !is_for_an_agent(top) || choices.iter().any(Choice::has_agent);
    ensure!(is_used, "--agent-env and --agent-dir are only for an acp: Worker");
    if let Some(NamedOptions { name, .. }) = named.iter().find(|it| is_for_an_agent(&it.own) && !has_agent(&it.merged))
    {
        bail!("the method `{name}` sets `agent_env` or `agent_dirs`, which are only for an acp: Worker; remove them");
    }
    Ok(choices)
}

/// Reads the prompts that the choices name, and gives each model its address.
pub fn wanted(top: &MethodOptions, choices: &[Choice<'_>]) -> Result<Vec<WantedMethod>> {
    let default_provider = default_provider(top, choices)?;
    let inheriting =
        choices.iter().filter(|choice| choice.own().is_none_or(|own| !own.controller_route().has_address()));
    only_provider(&top.controller_route(), inheriting.filter_map(|choice| choice.controller.model()), "Controllers")?;
    let method = |choice: &Choice<'_>| {
        let mut method = choice.method()?;
        let set_routes = |method: &mut Method| {
            for role in Role::ALL {
                let model = method.model(role).filter(|model| !model.is_simulated());
                let route = model.map(|model| choice.route(top, default_provider, role, model)).transpose()?;
                method.routes[role] = route.unwrap_or_default();
            }
            Ok(())
        };
        set_routes(&mut method)?;
        choice.options.loop_flags.apply(&mut method)?;
        method.change_other_members(|_, member| set_routes(member))?;
        Ok(WantedMethod { method, prices: choice.options.models.prices.clone() })
    };
    let wanted = choices.iter().map(|choice| method(choice).map_err(|error| choice.in_context(error)));
    let wanted: Vec<_> = wanted.collect::<Result<_>>()?;
    let models: Vec<_> = wanted.iter().flat_map(|it| it.method.models()).filter(|it| !it.name.is_simulated()).collect();
    let is_served = models.iter().any(|model| Some(&*model.name.provider) == default_provider);
    if top.models.route().has_address() && !models.is_empty() && !is_served {
        tracing::warn!("--base-url is for the Worker's provider, which none of these models has, so it is not used");
    }
    Ok(wanted)
}

/// The provider that the address and key at the top are for: the default Worker's, or else that of all the Workers.
fn default_provider<'a>(top: &'a MethodOptions, choices: &[Choice<'a>]) -> Result<Option<&'a str>> {
    let has_default = top.workers.iter().any(|worker| worker.model().is_some_and(|model| !model.is_simulated()));
    let inheriting = choices.iter().filter(|choice| !has_default && !choice.has_own_address_and_key());
    let workers = top.workers.iter().chain(inheriting.map(|choice| choice.worker));
    only_provider(&top.models.route(), workers.filter_map(WorkerName::model), "Workers")
}

/// An address that was given for one provider must never get another provider's key.
fn only_provider<'a>(
    route: &Route,
    models: impl Iterator<Item = &'a ModelName>,
    players: &str,
) -> Result<Option<&'a str>> {
    route.base_url.as_deref().map(model::storable).transpose()?;
    let providers: BTreeSet<_> = models.filter(|model| !model.is_simulated()).map(|model| &*model.provider).collect();
    ensure!(
        *route == Route::default() || providers.len() < 2,
        "one address and key cannot serve {players} of several providers; use <PROVIDER>_BASE_URL and \
         <PROVIDER>_API_KEY, or give each method its own in a plan file"
    );
    Ok(providers.first().copied())
}

impl Choice<'_> {
    fn own(&self) -> Option<&MethodOptions> {
        self.named.map(|named| &named.own)
    }

    fn has_agent(&self) -> bool {
        let team = self.options.loop_flags.workers().filter(|_| !self.controller.is_reference());
        team.chain([self.worker]).any(|worker| worker.agent().is_some())
    }

    fn has_own_address_and_key(&self) -> bool {
        self.own().map(|own| own.models.route()).is_some_and(|route| route.has_address() && route.api_key_env.is_some())
    }

    fn in_context(&self, error: anyhow::Error) -> anyhow::Error {
        match self.named {
            Some(named) => error.context(format!("the method `{}`", named.name)),
            None => error,
        }
    }

    fn check(&self) -> Result<()> {
        let Self { options, worker, controller, .. } = self;
        let takes_assignments = worker.model().is_some() || worker.is_real();
        ensure!(
            takes_assignments || **controller == ControllerName::None,
            "the Worker `{worker}` takes only `--controller none`, not {controller}; to try a Controller, name a model as the Worker"
        );
        ensure!(
            worker.agent().is_none() || options.reporter.is_some() || controller.is_reference(),
            "an acp: Worker cannot write the reports; name a model with --reporter"
        );
        self.own().map_or(Ok(()), |own| own.loop_flags.check([*controller].into_iter()))?;
        options.models.sampling().map(drop)
    }

    fn method(&self) -> Result<Method> {
        let Self { options, worker, controller, .. } = *self;
        let for_agent = if self.has_agent() { options } else { &MethodOptions::default() };
        Ok(Method {
            id: String::new(),
            name: self.named.map_or_else(|| controller.to_string(), |named| named.name.clone()),
            is_named: self.named.is_some(),
            worker: worker.clone(),
            first_worker: None,
            reporter: options.reporter.clone().map_or(worker.model().cloned(), |named| named.0),
            controller: controller.clone(),
            controller_dir: controller.command().map(|_| std::env::current_dir()).transpose()?,
            controller_files: None,
            limits: options.limits(),
            uses_task_time: options.max_worker_seconds.is_none(),
            sampling: options.models.sampling()?,
            routes: PerRole::default(),
            terms: PerRole::default(),
            prompts: options.prompts.as_deref().map(read_templates).transpose()?.unwrap_or_default(),
            agent_env: for_agent.agent_env.iter().cloned().collect(),
            agent_dirs: mountable(&for_agent.agent_dirs)?,
            options: <_>::default(),
        })
    }

    /// A Worker's address and key also serve the other roles on its provider, and never a model of another provider.
    fn route(
        &self,
        top: &MethodOptions,
        default_provider: Option<&str>,
        role: Role,
        model: &ModelName,
    ) -> Result<Route> {
        let if_for_model = |route, provider| if provider == Some(&*model.provider) { route } else { Route::default() };
        let mut shared = if_for_model(top.models.route(), default_provider);
        let mut controllers = top.controller_route();
        if let Some(own) = self.own() {
            let workers = self.options.workers.iter().filter_map(WorkerName::model);
            let provider = only_provider(&own.models.route(), workers, "Workers")?;
            shared = if_for_model(own.models.route(), provider).over(&shared);
            own.controller_base_url.as_deref().map(model::storable).transpose()?;
            controllers = own.controller_route().over(&controllers);
        }
        Ok(match role {
            // The Worker's key is not for the Controllers' own address.
            Role::Controller if controllers.has_address() => controllers,
            Role::Controller => controllers.over(&shared),
            Role::Worker | Role::Reporter => shared,
        })
    }
}

/// The templates in the folder, each of which replaces a built-in one.
fn read_templates(folder: &Path) -> Result<Templates> {
    let names: Vec<_> = prompts::built_in().into_keys().collect();
    let mut templates = Templates::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read the prompts in {}", folder.display()))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if names.contains(&name) {
            let text = disk::read_text(&path)?;
            ensure!(
                !text.trim().is_empty(),
                "{} is empty; remove it for the built-in prompt, or write `{{# nothing #}}` in it for none",
                path.display()
            );
            templates.insert(name, text);
        } else if !(name.starts_with('.') || name.ends_with('~') || name == "readme.md") {
            bail!("{} replaces no prompt; the prompts are {}", path.display(), names.join(", "));
        }
    }
    Ok(templates)
}
