//! A Harbor task's compose file. A key is refused by name unless it is known to keep to the run's own containers.

mod keys;
mod mounts;
mod service;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::keys::Keys;
use self::mounts::{MountSource, take_mounts, task_path};
use self::service::{Connections, FileContext, IGNORED, take_deploy_limits};
use self::variables::{Interpolation, LOG_FOLDERS};
use crate::protocol::setting::Network;
use crate::sandbox::{ComposeFile, DockerBuildOptions, Image, MAIN_SERVICE, Spec, StartCondition};
use crate::task::Permissions;
use crate::util::{disk, yaml};

/// Harbor reads only this name. Any other, even `docker-compose.yml`, is an ordinary file of the workspace.
pub const COMPOSE_FILE: &str = "docker-compose.yaml";
const MAX_SERVICES: usize = 32;
/// How a task keeps `main` alive, which a sandbox does by itself.
const IDLE_COMMANDS: [&str; 2] = ["sleep infinity", "tail -f /dev/null"];

/// How much of a compose file counts.
#[derive(Clone, Copy, PartialEq)]
pub enum ComposeUse {
    Whole,
    NetworkOnly,
}

/// Applies the compose file in `folder`, if there is one, to `spec`. Gives the network that it sets, if it sets one.
pub fn apply(
    folder: &Path,
    extent: ComposeUse,
    build_timeout: Duration,
    permissions: &Permissions,
    spec: &mut Spec,
) -> Result<Option<Network>> {
    let file = folder.join(COMPOSE_FILE);
    if !file.exists() {
        return ensure_none_is_misnamed(folder).map(|()| None);
    }
    let mut read = || {
        if extent == ComposeUse::Whole {
            task_path(folder, folder, COMPOSE_FILE)?;
        }
        let mut yaml = yaml::parse(&disk::read_text(&file)?)?;
        yaml::apply_merges(&mut yaml)?;
        let variables = Interpolation::new(folder, spec, permissions)?;
        let mut top = Keys::new(String::new(), serde_json::to_value(yaml)?, &variables)?;
        let mut services = top.take_entries("services")?;
        let mut main = match services.remove(MAIN_SERVICE) {
            Some(main) => main,
            None => Keys::new(format!("services.{MAIN_SERVICE}"), Value::Null, &variables)?,
        };
        // Beside services it stays, and is refused: `main` could not reach them.
        let network = if services.is_empty() { take_network(&mut main)? } else { None };
        if extent == ComposeUse::NetworkOnly {
            ensure!(services.is_empty(), "this kind of case cannot have services beside `main`");
            return Ok(network);
        }
        let folder = folder.canonicalize()?;
        let context = FileContext { folder: &folder, build_timeout, volumes: take_resources(top)? };
        let main = apply_main(&context, main, spec)?;
        spec.compose = read_services(&context, services, main, spec.container.image.as_ref())?.map(Arc::new);
        Ok(network)
    };
    read().with_context(|| file.display().to_string())
}

/// Harbor reads one name only. Another file may be the project's own, but not if it has Harbor's service `main`.
fn ensure_none_is_misnamed(folder: &Path) -> Result<()> {
    for file in ["docker-compose.yml", "compose.yaml", "compose.yml"].map(|name| folder.join(name)) {
        let content = disk::read_text(&file).and_then(|text| yaml::parse(&text)).unwrap_or_default();
        ensure!(
            content["services"].get(MAIN_SERVICE).is_none(),
            "{} has a service `{MAIN_SERVICE}`, and only a file named {COMPOSE_FILE} is applied; rename it",
            file.display()
        );
    }
    Ok(())
}

fn take_network(main: &mut Keys<'_>) -> Result<Option<Network>> {
    match main.take::<String>("network_mode")?.map(|mode| mode.to_lowercase()).as_deref() {
        None => Ok(None),
        Some("none") => Ok(Some(Network::None)),
        // Only the user can give a container this machine's network.
        Some("bridge" | "host") => Ok(Some(Network::Public)),
        Some(mode) => bail!("the `network_mode` {mode} is not supported; write none or bridge"),
    }
}

/// Checks all of the file but its services, and gives the names of its volumes. Each sandbox has its own volumes and
/// network, whatever `name` they are given.
fn take_resources(mut top: Keys<'_>) -> Result<std::collections::BTreeSet<String>> {
    let mut volumes = top.take_entries("volumes")?;
    let mut networks = top.take_entries("networks")?;
    top.ignore(&["version", "name"]);
    top.finish()?;
    for (all, driver) in [(&mut volumes, "local"), (&mut networks, "bridge")] {
        for keys in all.values_mut() {
            keys.ignore(&["name", "labels"]);
            keys.ignore_if("driver", driver);
            keys.finish()?;
        }
    }
    Ok(volumes.into_keys().collect())
}

fn apply_main(context: &FileContext<'_>, mut main: Keys<'_>, spec: &mut Spec) -> Result<Connections> {
    let connections = Connections::take(&mut main)?;
    // As in Harbor, the variables of `task.toml` win.
    let own = std::mem::replace(&mut spec.env, main.take_variables("environment")?);
    spec.env.extend(own);
    let is_usual = |image: &Image| {
        matches!(image, Image::BuiltWith { dockerfile, options, context: folder, .. }
            if folder == context.folder && *dockerfile == folder.join("Dockerfile") && *options == DockerBuildOptions::default())
    };
    if let Some(image) = context.take_image(&mut main)?.filter(|image| !is_usual(image)) {
        spec.container.image = Some(image);
    }
    for mount in take_mounts(&mut main)? {
        let is_logs =
            |(_, path): &(_, &str)| mount.target == *path && mount.source == MountSource::Path((*path).into());
        ensure!(
            LOG_FOLDERS.iter().any(is_logs),
            "`{}` mounts {}, and a saved state would not hold its files; copy them in the Dockerfile",
            main.place_of("volumes"),
            mount.target
        );
    }
    for (limit, variable) in take_deploy_limits(&mut main)?.into_iter().zip(["CPUS", "MEMORY"]) {
        let is_usual = limit.is_none_or(|limit| limit.as_str() == main.variables.lookup(variable).as_deref());
        ensure!(is_usual, "`{}` is not supported; set the limits in task.toml", main.place_of("deploy"));
    }
    if let Some(command) = main.take::<Value>("command")? {
        let words = command.as_array().map_or(std::slice::from_ref(&command), Vec::as_slice);
        let line = words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ").replace(['"', '\''], "");
        let script = line.split_once("sh -c ").map_or(line.as_str(), |(_, script)| script);
        let place = main.place_of("command");
        ensure!(IDLE_COMMANDS.contains(&script), "`{place}` is not supported; start it from the image's ENTRYPOINT");
    }
    main.ignore(&IGNORED);
    main.ignore(&["init", "tty", "stdin_open", "restart"]);
    main.finish().map(|()| connections)
}

/// `None` if `main` is the only service.
fn read_services(
    context: &FileContext<'_>,
    others: BTreeMap<String, Keys<'_>>,
    main: Connections,
    main_image: Option<&Image>,
) -> Result<Option<ComposeFile>> {
    ensure!(others.len() <= MAX_SERVICES, "it has more than {MAX_SERVICES} services beside `main`");
    let mut file = ComposeFile { services: BTreeMap::new(), main_aliases: main.aliases.clone() };
    let mut all = vec![(MAIN_SERVICE.to_owned(), main)];
    for (name, keys) in others {
        let (service, connections) = context.service(&name, keys, main_image)?;
        file.services.insert(name.clone(), service);
        all.push((name, connections));
    }
    for (index, (name, own)) in all.iter().enumerate() {
        for (needed, condition) in &own.depends_on {
            let service = file.services.get_mut(needed).with_context(|| {
                format!(
                    "`services.{name}.depends_on` names `{needed}`, which is not a service that starts before `main`"
                )
            })?;
            service.runs_once |= *condition == StartCondition::Completed;
        }
        for (other_name, other) in &all[..index] {
            ensure_can_share(own, other).with_context(|| format!("the services `{other_name}` and `{name}`"))?;
        }
    }
    Ok(Some(file).filter(|file| !file.services.is_empty()))
}

/// All services get one network, and each its own copy of the task's files. That must not change what the task means.
fn ensure_can_share(one: &Connections, other: &Connections) -> Result<()> {
    ensure!(!one.networks.is_disjoint(&other.networks), "their `networks` keep them apart, which is not supported");
    for (folder, is_writable) in &one.folders {
        let is_shared = other.folders.iter().any(|(own, can_write)| own == folder && (*is_writable || *can_write));
        ensure!(!is_shared, "their `volumes` share the folder {}; use a named volume, or add `:ro`", folder.display());
    }
    Ok(())
}
