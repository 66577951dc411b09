//! Whether the cost of every call will be known, as a cap needs.

use anyhow::{Result, bail};

use crate::model::{self, prices};
use crate::plan::{Method, Plan};
use crate::protocol::message::Role;
use crate::protocol::names::ModelName;

/// Whether a model plays the role, and its calls cost an unknown sum.
pub fn is_unpriced(method: &Method, role: Role) -> bool {
    let is_stated = |model| prices::is_stated(&model::listed_name(model, &method.routes[role]));
    method.model(role).is_some_and(|model| method.price(role).is_none() && !is_stated(model))
}

pub fn unpriced(plan: &Plan) -> Option<&ModelName> {
    let mut roles = plan.methods.iter().flat_map(|method| Role::ALL.map(|role| (method, role)));
    roles.find(|(method, role)| is_unpriced(method, *role)).and_then(|(method, role)| method.model(role))
}

pub fn ensure_cap_can_hold(plan: &Plan) -> Result<()> {
    plan.execution.max_cost.and_then(|_| unpriced(plan)).map_or(Ok(()), refuse_cap)
}

pub(super) fn refuse_cap(model: &ModelName) -> Result<()> {
    bail!("cannot enforce --max-cost: {model} has no price. Add its price with --prices FILE")
}
