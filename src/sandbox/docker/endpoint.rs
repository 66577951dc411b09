//! Which engine to talk to. It is the one that the `docker` command would choose.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

const DEFAULT_CONTEXT: &str = "default";
const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";
const PLAIN_PORT: u16 = 2375;

pub struct EngineAddress {
    pub address: String,
    /// The setting that the address came from, for messages.
    pub source: String,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default, rename = "currentContext")]
    current_context: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ContextFile {
    endpoints: Endpoints,
}

#[derive(Deserialize)]
struct Endpoints {
    docker: DockerEndpoint,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerEndpoint {
    host: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// `None` if there is no such file.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let context = || format!("cannot read {}", path.display());
    let text = match std::fs::read_to_string(path) {
        // The `docker` command also goes on without a folder that belongs to someone else.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => return Ok(None),
        text => crate::util::disk::normalise(&text.with_context(context)?),
    };
    (!text.trim().is_empty()).then(|| serde_json::from_str(&text).with_context(context)).transpose()
}

impl EngineAddress {
    pub fn find() -> Result<Self> {
        if let Some(address) = variable("DOCKER_HOST") {
            let uses_tls = variable("DOCKER_TLS_VERIFY").or_else(|| variable("DOCKER_TLS")).is_some();
            return Self::new(address.trim(), "DOCKER_HOST".into(), uses_tls);
        }
        let in_home = || std::env::home_dir().unwrap_or_default().join(".docker");
        let folder = variable("DOCKER_CONFIG").map_or_else(in_home, PathBuf::from);
        let name = match variable("DOCKER_CONTEXT") {
            Some(name) => name,
            None => read::<Config>(&folder.join("config.json"))?.map(|file| file.current_context).unwrap_or_default(),
        };
        if name.is_empty() || name == DEFAULT_CONTEXT {
            return Self::new(DEFAULT_ADDRESS, "the default".into(), false);
        }
        let key = hex::encode(Sha256::digest(&name));
        let Some(context) = read::<ContextFile>(&folder.join("contexts/meta").join(&key).join("meta.json"))? else {
            bail!("there is no Docker context `{name}` in {}; `docker context ls` lists them", folder.display())
        };
        let uses_tls = folder.join("contexts/tls").join(&key).join("docker").exists();
        Self::new(&context.endpoints.docker.host, format!("the Docker context `{name}`"), uses_tls)
    }

    fn new(address: &str, source: String, uses_tls: bool) -> Result<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("tcp", address));
        let is_plain_tcp = matches!(scheme, "tcp" | "http") && !uses_tls;
        let shown = rest.rsplit('@').next().unwrap_or(rest);
        ensure!(
            scheme == "unix" || is_plain_tcp,
            "cannot talk to Docker at {scheme}://{shown}{}, which {source} names: only unix:// and plain tcp:// are \
             supported; forward its socket, as with `ssh -L /tmp/docker.sock:/var/run/docker.sock HOST`, and set \
             DOCKER_HOST=unix:///tmp/docker.sock",
            if uses_tls { " over TLS" } else { "" }
        );
        let has_port = rest.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = if is_plain_tcp && !has_port { format!(":{PLAIN_PORT}") } else { String::new() };
        Ok(Self { address: format!("{scheme}://{rest}{port}"), source })
    }
}
