//! What an agent as the Worker is given of this machine: its program, a way to its model, and what the user names.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

use crate::episode::AgentLaunch;
use crate::model::agent::InstalledAgent;
use crate::model::{Catalog, UserVariables};
use crate::net::OpenHost;
use crate::plan::{Method, Plan};
use crate::protocol::message::Role;
use crate::protocol::setting::{Network, SandboxKind};
use crate::sandbox::{Command, HiddenPaths, Mount, Program, Variables};
use crate::task::TaskEnvironment;
use crate::util::secrets::Secrets;

/// Where an agent that is given one of these keys finds its model.
const MODEL_HOSTS: [(&str, &str); 5] = [
    ("ANTHROPIC_API_KEY", "api.anthropic.com"),
    ("GEMINI_API_KEY", "generativelanguage.googleapis.com"),
    ("MISTRAL_API_KEY", "api.mistral.ai"),
    ("OPENAI_API_KEY", "api.openai.com"),
    ("OPENROUTER_API_KEY", "openrouter.ai"),
];

/// An agent's own settings may name such a model, and a connection to the sandbox's loopback leaves no refusal.
const LOCAL_MODEL_HINT: &str = "; a model on this machine needs --allow-host localhost:PORT";

fn variables(method: &Method) -> Result<Variables> {
    let value_of = |name: &String| {
        let value = UserVariables::load()?.get(name);
        Ok((name.clone(), value.with_context(|| format!("--agent-env {name}: set it, in the environment or in .env"))?))
    };
    method.agent_env.iter().map(value_of).collect()
}

/// Any value but a path could be a key, and stays out of the journal.
pub fn add_secrets(method: &Method, secrets: &mut Secrets) -> Result<()> {
    if !method.agent_env.is_empty() {
        UserVariables::load()?.ensure_may_go_together(&method.agent_env)?;
    }
    variables(method)?.values().filter(|value| !Path::new(value).exists()).for_each(|value| secrets.add(value));
    Ok(())
}

/// Gives the launch of each of the method's Workers that is an `acp:` agent, by its name as a member of the team.
pub fn mount_agents(
    plan: &Plan,
    method: &Method,
    catalog: &Catalog,
    task_env: &mut TaskEnvironment,
) -> Result<BTreeMap<String, AgentLaunch>> {
    let mut launches = BTreeMap::new();
    for (name, member) in method.members() {
        if let Some(agent) = member.model_spec(Role::Worker).and_then(|model| catalog.agent(&model)) {
            mount_installed(agent, task_env)?;
        }
        launches.extend(mount_agent(plan, &member, task_env)?.map(|launch| (name.to_owned(), launch)));
    }
    Ok(launches)
}

/// Shows Claude Code or Codex to the Worker's sandbox, of any kind, and opens only its way to its model.
fn mount_installed(agent: &InstalledAgent, task_env: &mut TaskEnvironment) -> Result<()> {
    let TaskEnvironment { spec, launcher, .. } = task_env;
    agent.installation.ensure_can_work()?;
    if launcher.engine.kind() == SandboxKind::Host {
        return Ok(());
    }
    for path in &agent.installation.mounts {
        ensure_hides(path, &launcher.host_access.hidden)?;
        if spec.agent_mounts.iter().chain(&spec.mounts).all(|mount| mount.path != *path) {
            spec.agent_mounts.push(Mount { path: path.clone(), is_writable: false });
        }
    }
    let login = agent.login_mount()?.filter(|login| !spec.agent_logins.contains(login));
    spec.agent_logins.extend(login);
    spec.agent_hosts.extend(agent.hosts()?);
    Ok(())
}

/// Makes room for the agent in the Worker's sandbox, which no grader shares.
fn mount_agent(plan: &Plan, method: &Method, task_env: &mut TaskEnvironment) -> Result<Option<AgentLaunch>> {
    let Some(command) = method.worker.agent() else { return Ok(None) };
    let mut script = String::new();
    let mut mounts = Vec::new();
    // An image brings its own agent.
    if task_env.launcher.engine.kind() != SandboxKind::Docker {
        let name = Program::first_in(command)
            .context("the agent's command names no program; write it as in 'acp:gemini --acp'")?;
        let program = Program::find(&name)
            .with_context(|| format!("cannot find the agent {name:?} on PATH; install it, or give its full path"))?;
        let node = Program::find("node").unwrap_or_default();
        // The agent's folder comes last, so that its own Python does not stand in for the task's.
        script.extend(node.folder.iter().map(|folder| format!("PATH={}:$PATH\n", Command::quote(folder))));
        script.extend(program.folder.iter().map(|folder| format!("PATH=$PATH:{}\n", Command::quote(folder))));
        mounts.extend(program.mounts.into_iter().chain(node.mounts).map(|path| Mount { path, is_writable: false }));
    }
    let home = std::env::home_dir().unwrap_or_default();
    for path in &method.agent_dirs {
        let real = path.canonicalize().with_context(|| format!("--agent-dir {}", path.display()))?;
        let holds_home = home.canonicalize().is_ok_and(|home| home.starts_with(&real));
        ensure!(!holds_home, "--agent-dir {} would show your home folder; name the agent's own", path.display());
        // A link, so that no snapshot of the sandbox's home holds a login.
        if let Ok(inside) = path.strip_prefix(&home) {
            let (target, link) = (Command::quote(path), format!("\"$HOME\"/{}", Command::quote(inside)));
            script += &format!("[ -e {link} ] || {{ mkdir -p \"$(dirname {link})\" && ln -sfn {target} {link}; }}\n");
        }
        mounts.push(Mount { path: path.clone(), is_writable: true });
    }
    // What the task's own toolchain shows is covered where it must be.
    mounts.retain(|mount| mount.is_writable || !task_env.spec.mounts.iter().any(|own| own.path == mount.path));
    for mount in &mounts {
        ensure_hides(&mount.path, &task_env.launcher.host_access.hidden)?;
    }
    mounts.retain(|mount| !task_env.spec.agent_mounts.iter().any(|other| other.path == mount.path));
    task_env.spec.agent_mounts.extend(mounts);
    let env = variables(method)?;
    open_way_to_model(plan, task_env, &env)?;
    let has_own_loopback = task_env.launcher.network_in_force(&task_env.spec) != Network::Host;
    let hint = if has_own_loopback && local_ports(task_env).is_empty() { LOCAL_MODEL_HINT } else { "" };
    let idle = plan.execution.idle_timeout();
    Ok(Some(AgentLaunch {
        script: format!("{script}({command}\n)\necho \"[exit $?{hint}]\" >&2"),
        env,
        idle,
        idle_in_a_call: idle * 4,
    }))
}

fn local_ports(task_env: &TaskEnvironment) -> Vec<u16> {
    task_env.launcher.host_access.open_hosts.iter().filter_map(OpenHost::local_port).collect()
}

/// The task's network stays in force, with only the model's host added: an open one would let the Worker look the
/// answer up.
fn open_way_to_model(plan: &Plan, task_env: &mut TaskEnvironment, env: &Variables) -> Result<()> {
    if plan.agent_has_internet && plan.conditions.network.is_none() && task_env.spec.network == Network::None {
        task_env.spec.network = Network::Public;
    }
    let network = task_env.launcher.network_in_force(&task_env.spec);
    if network == Network::Host {
        return Ok(());
    }
    let mut hosts: Vec<_> =
        MODEL_HOSTS.iter().filter(|(key, _)| env.contains_key(*key)).map(|(_, host)| (host.to_string(), 443)).collect();
    for (name, value) in env.iter().filter(|(name, _)| !name.to_ascii_lowercase().ends_with("_proxy")) {
        let Ok(url) = Url::parse(value) else { continue };
        let Some((host, port)) = url.host_str().zip(url.port_or_known_default()) else { continue };
        let is_local = format!("{host}:{port}").parse::<OpenHost>().is_ok_and(|open| open.local_port().is_some());
        ensure!(
            !is_local || local_ports(task_env).contains(&port),
            "--agent-env {name} names a server on this machine, and the sandbox has a loopback of its own; \
             pass --allow-host {host}:{port}"
        );
        hosts.push((host.to_owned(), port));
    }
    let is_named = !hosts.is_empty() || !task_env.launcher.host_access.open_hosts.is_empty();
    let spec = &mut task_env.spec;
    match network {
        Network::Allowlist => {
            ensure!(
                is_named,
                "the task has an allow-list, and the agent must reach its model too; name that host with --allow-host"
            );
            spec.allowed_hosts.extend(hosts.iter().flat_map(|(host, _)| host.trim_matches(['[', ']']).parse()));
        }
        // The user's own `--network none` opens nothing that the user does not name.
        Network::None if plan.conditions.network.is_none() => {
            ensure!(
                is_named,
                "the task has no network, and the agent must reach its model; name that host with --allow-host, or pass \
                 `--network public`, with which the Worker could look the answer up"
            );
            spec.agent_hosts.extend(hosts.iter().flat_map(|(host, port)| format!("{host}:{port}").parse()));
        }
        Network::None | Network::Public | Network::Host => {}
    }
    Ok(())
}

fn ensure_hides(mount: &Path, hidden: &HiddenPaths) -> Result<()> {
    let real = mount.canonicalize()?;
    if let Some(hidden) = hidden.within(&real).find(|hidden| hidden.is_dir()) {
        bail!(
            "the agent needs {}, but that holds {}, which it must not see; move one of them",
            mount.display(),
            hidden.display()
        );
    }
    Ok(())
}
