//! Finds each model's address and key before any call is made.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use super::dotenv::Variables;
use super::endpoint::{Endpoint, shown};
use super::limiter::Limiter;
use super::provider::{Provider, Wire};
use super::remote::{Patience, Remote};
use super::secrets::Secrets;
use super::{Model, sim};
use crate::protocol::cast::ModelName;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::sampling::Route;

const ANTHROPIC_VERSION: &str = "2023-06-01";

/// The models that a command will call.
#[derive(Default)]
pub struct Catalog {
    remotes: PerRole<BTreeMap<ModelName, Arc<Remote>>>,
    pub secrets: Secrets,
}

impl Catalog {
    /// Fails, with the cause and the mend, for a model that could not be called.
    pub fn open(cast: &[(Role, &ModelName)], routes: &PerRole<Route>, patience: Patience) -> Result<Self> {
        let (simulated, real): (Vec<_>, Vec<_>) = cast.iter().partition(|(_, name)| name.is_simulated());
        simulated.into_iter().try_for_each(|(role, name)| sim::model(name, role, <_>::default()).map(drop))?;
        let mut catalog = Self::default();
        if real.is_empty() {
            return Ok(catalog);
        }
        let variables = Variables::load()?;
        catalog.secrets = Self::secrets_of(cast, routes);
        // A redirect could carry the key to another host.
        let client = reqwest::Client::builder()
            .user_agent(concat!("looparena/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(std::time::Duration::from_secs(30))
            .build()?;
        let mut limiters = BTreeMap::<(Url, Option<String>), Arc<Limiter>>::new();
        for (role, name) in real {
            let provider = Provider::named(&name.provider);
            let endpoint = Endpoint::find(name, &routes[role], &variables)?;
            endpoint.ensure_chosen(&variables)?;
            let Endpoint { url, key, key_variable, .. } = endpoint;
            let key = key.map(|key| key.value);
            let is_optional = !provider.needs_key && routes[role].api_key_env.is_none();
            ensure!(
                key.is_some() || is_optional,
                "{name} needs a key: set {key_variable}, in the environment or in .env"
            );
            let headers = headers(provider.wire, key.as_deref())
                .with_context(|| format!("the key for {name} has a character that no key has"))?;
            let remote = Remote {
                name: name.clone(),
                provider,
                client: client.clone(),
                limiter: limiters.entry((url.clone(), key)).or_default().clone(),
                url,
                headers,
                patience,
                secrets: catalog.secrets.clone(),
                quirks: <_>::default(),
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

    pub fn secrets_of(cast: &[(Role, &ModelName)], routes: &PerRole<Route>) -> Secrets {
        let mut secrets = Secrets::default();
        for (_, endpoint) in known_endpoints(cast, routes) {
            endpoint.key.iter().for_each(|key| secrets.add(&key.value));
            secrets.add_login(&endpoint.url);
        }
        secrets
    }

    /// Without a password or a query.
    pub fn address(&self, role: Role, name: &ModelName) -> Option<String> {
        self.remotes[role].get(name).map(|remote| shown(&remote.url))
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

fn headers(wire: Wire, key: Option<&str>) -> Result<HeaderMap> {
    let secret = |text: &str| {
        let mut value = HeaderValue::from_str(text)?;
        value.set_sensitive(true);
        anyhow::Ok(value)
    };
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/json"));
    if wire == Wire::Anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
    }
    match (wire, key) {
        (Wire::Chat, Some(key)) => headers.insert(AUTHORIZATION, secret(&format!("Bearer {key}"))?),
        (Wire::Anthropic, Some(key)) => headers.insert("x-api-key", secret(key)?),
        (_, None) => None,
    };
    Ok(headers)
}
