//! Gathers the secrets of a plan from the variables that it names.

use anyhow::{Result, ensure};

use crate::model::{Catalog, Variables};
use crate::plan::{Conditions, Plan};
use crate::protocol::names::Policy;
use crate::util::secrets::Secrets;

/// Those that this process can know, for a command that calls no model.
pub fn secrets(plan: &Plan) -> Secrets {
    let mut secrets = Catalog::secrets_of(&plan.models(), &plan.execution.routes, &plan.conditions.sampling);
    add_secrets(plan, &mut secrets);
    secrets
}

pub(super) fn add_secrets(plan: &Plan, secrets: &mut Secrets) {
    for (name, value) in handed_in(&plan.conditions) {
        value.iter().for_each(|value| secrets.add_handed_in(name, value));
    }
    // A program has all our variables, and may well call a provider that no role of ours does.
    if plan.policies.iter().any(|policy| matches!(policy, Policy::Program(_))) {
        secrets.add_every_key();
    }
}

/// A warning for a command that shows workspaces, which are stored as they were.
pub fn unmaskable(plan: &Plan) -> Option<String> {
    let unset = handed_in(&plan.conditions).into_iter().filter(|(_, value)| value.is_none());
    let names = unset.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
    (!names.is_empty())
        .then(|| format!("a value that a Worker wrote to a file is masked only if it is set here: {names}"))
}

fn handed_in(conditions: &Conditions) -> Vec<(&str, Option<String>)> {
    let for_commands = conditions.worker_env.union(&conditions.allow_env);
    let for_commands = for_commands.map(|name| (name.as_str(), std::env::var(name).ok()));
    let of_agent = |name: &str| Variables::load().ok()?.get(name);
    for_commands.chain(conditions.agent_env.iter().map(|name| (name.as_str(), of_agent(name)))).collect()
}

/// A setting cannot be masked, since a resume needs it.
pub(super) fn ensure_no_key_is_stored(plan: &Plan, secrets: &Secrets) -> Result<()> {
    let settings = (&plan.conditions.worker, &plan.conditions.sampling, &plan.policies, &plan.execution);
    let text = serde_json::to_string(&settings)?;
    ensure!(
        secrets.keys_only().redact(&text) == text,
        "a command, an address or a --set holds a key, and would be stored in the plan; pass the key in a variable"
    );
    Ok(())
}
