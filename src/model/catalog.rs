//! Finds each model's address and key before any call is made.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Url;

use super::dotenv::Variables;
use super::endpoint::{Endpoint, shown};
use super::outage::Health;
use super::quirks::Quirks;
use super::remote::{Remote, Server};
use super::wire::{Wire, sensitive};
use super::{Model, RetryPolicy, headers, sim};
use crate::protocol::message::{PerRole, Role};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::{Api, Route, Sampling};
use crate::util::secrets::Secrets;

/// The models that a command will call.
#[derive(Default)]
pub struct Catalog {
    remotes: PerRole<BTreeMap<ModelName, Arc<Remote>>>,
    pub secrets: Secrets,
}

impl Catalog {
    /// Fails, with the cause and the mend, for a model that could not be called.
    pub fn open(
        cast: &[(Role, &ModelName)],
        routes: &PerRole<Route>,
        sampling: &PerRole<Sampling>,
        retry_policy: RetryPolicy,
    ) -> Result<Self> {
        let (simulated, real): (Vec<_>, Vec<_>) = cast.iter().partition(|(_, name)| name.is_simulated());
        simulated.into_iter().try_for_each(|(role, name)| sim::model(name, role, <_>::default()).map(drop))?;
        let mut catalog = Self::default();
        if real.is_empty() {
            return Ok(catalog);
        }
        let variables = Variables::load()?;
        catalog.secrets = Self::secrets_of(cast, routes, sampling);
        let (direct, proxied) = (client().no_proxy().build()?, client().build()?);
        let mut servers = BTreeMap::<(Url, Option<String>), Arc<Server>>::new();
        let mut healths = BTreeMap::<(Url, Option<String>, &str), Arc<Health>>::new();
        let mut recipients = BTreeMap::new();
        for (role, name) in real {
            let endpoint = Endpoint::find(name, &routes[role], &variables)?;
            endpoint.ensure_chosen(&endpoint.key_variable, &variables)?;
            for (header, variable) in sampling[role].secret_headers() {
                endpoint.ensure_chosen(variable, &variables)?;
                ensure!(
                    *recipients.entry(variable).or_insert(endpoint.url.origin()) == endpoint.url.origin(),
                    "{variable} would be sent to several servers; set it for one role, as in `--set worker.header.{header}=env:{variable}`"
                );
            }
            let own_headers = headers::resolve(&sampling[role], &variables)?;
            let Endpoint { provider, api, url, key, key_variable, .. } = endpoint;
            let key = key.map(|key| key.value).filter(|_| !headers::has_key(&own_headers));
            let is_optional =
                headers::has_key(&own_headers) || (!provider.needs_key && routes[role].api_key_env.is_none());
            ensure!(
                key.is_some() || is_optional,
                "{name} needs a key: set {key_variable}, in the environment or in .env"
            );
            sensitive(key.as_deref().unwrap_or_default())
                .with_context(|| format!("the key for {name} has a character that no key has"))?;
            let proxy = proxy_for(&url);
            let remote = Remote {
                name: name.clone(),
                provider,
                api: sampling[role].api.unwrap_or(api),
                client: if is_loopback(&url) { direct.clone() } else { proxied.clone() },
                server: servers.entry((url.clone(), key.clone())).or_default().clone(),
                health: healths.entry((url.clone(), key.clone(), &name.model)).or_default().clone(),
                base_url: url,
                proxy,
                key,
                own_headers,
                retry_policy,
                secrets: catalog.secrets.clone(),
                quirks: Quirks::with_blank_reasoning((provider.name == "deepseek").then_some("")).into(),
            };
            catalog.remotes[role].insert(name.clone(), Arc::new(remote));
        }
        Ok(catalog)
    }

    /// A line for each address and key, with the models that use it.
    pub fn describe(cast: &[(Role, &ModelName)], routes: &PerRole<Route>) -> Vec<String> {
        let mut users = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, endpoint) in known_endpoints(cast, routes) {
            users.entry(endpoint.to_string()).or_default().insert(name.to_string());
        }
        users
            .into_iter()
            .map(|(endpoint, names)| format!("{} at {endpoint}", Vec::from_iter(names).join(", ")))
            .collect()
    }

    pub fn secrets_of(cast: &[(Role, &ModelName)], routes: &PerRole<Route>, sampling: &PerRole<Sampling>) -> Secrets {
        let mut secrets = Secrets::default();
        for (_, endpoint) in known_endpoints(cast, routes) {
            endpoint.key.iter().for_each(|key| secrets.add(&key.value));
            secrets.add_login(&endpoint.url);
        }
        let variables = Variables::load().ok();
        for (_, variable) in sampling.values().flat_map(Sampling::secret_headers) {
            let Some(value) = variables.as_ref().and_then(|variables| variables.get(variable)) else { continue };
            secrets.add(&value);
            // As in `Bearer TOKEN`.
            value.split_once(' ').iter().for_each(|(_, token)| secrets.add(token));
        }
        secrets
    }

    /// Without a password or a query.
    pub fn address(&self, role: Role, name: &ModelName) -> Option<String> {
        self.remotes[role].get(name).map(|remote| shown(&Wire(remote.api).url(&remote.base_url, remote.provider)))
    }

    /// If `earlier` is the model's [address](Self::address) in another API, it goes on in that one.
    pub fn keep_api(&mut self, role: Role, name: &ModelName, earlier: &str) {
        let Some(remote) = self.remotes[role].get_mut(name).and_then(Arc::get_mut) else { return };
        let is_earlier = |api: &Api| shown(&Wire(*api).url(&remote.base_url, remote.provider)) == earlier;
        remote.api = [Api::Chat, Api::Responses, Api::Messages].into_iter().find(is_earlier).unwrap_or(remote.api);
    }

    /// Only a simulated Worker is given the `solution`.
    pub fn model(&self, role: Role, name: &ModelName, solution: sim::Solution) -> Result<Arc<dyn Model>> {
        match self.remotes[role].get(name) {
            Some(remote) => Ok(remote.clone()),
            None => sim::model(name, role, solution),
        }
    }
}

/// Of the real models, less those for which [`Catalog::open`] would say what is missing.
fn known_endpoints<'a>(cast: &[(Role, &'a ModelName)], routes: &PerRole<Route>) -> Vec<(&'a ModelName, Endpoint)> {
    let Ok(variables) = Variables::load() else { return Vec::new() };
    let real = cast.iter().filter(|(_, name)| !name.is_simulated());
    real.filter_map(|(role, name)| Some((*name, Endpoint::find(name, &routes[*role], &variables).ok()?))).collect()
}

fn client() -> reqwest::ClientBuilder {
    // A redirect could carry the key to another host.
    reqwest::Client::builder()
        .user_agent(concat!("looparena/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(std::time::Duration::from_secs(30))
}

/// A proxy on another machine could not reach it, and should not see its prompts.
fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_own = |address: std::net::IpAddr| address.is_loopback() || address.is_unspecified();
    host.parse().map_or(host == "localhost" || host.ends_with(".localhost"), is_own)
}

/// The address of the proxy that the environment names for this one, without its login.
fn proxy_for(url: &Url) -> Option<String> {
    let proxy = Matcher::from_env().intercept(&url.as_str().parse().ok().filter(|_| !is_loopback(url))?)?;
    Some(proxy.uri().to_string())
}
