//! What the authors' results (release 0.1.0) say of a run, for a panel with no pilot.

use crate::plan::Method;
use crate::protocol::message::Role;
use crate::protocol::money::Usage;
use crate::protocol::names::ControllerName;
use crate::protocol::setting::Setting;
use crate::stats::Noise;

/// The paper gives dollars, and neither tokens nor time. These are the list prices of its Worker, Qwen3.7-Plus, for a
/// million tokens. The constants after them are our own assumptions.
const INPUT_USD: f64 = 0.4;
const OUTPUT_USD: f64 = 1.6;
const CALL_INPUT: u64 = 50_000;
const CALL_OUTPUT: u64 = 1_000;
const CACHED_INPUT: u64 = 40_000;
pub const CALL_SECONDS: f64 = 20.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    None,
    Fixed,
    Steered,
}

impl Control {
    pub fn of(method: &Method) -> Self {
        match method.controller {
            ControllerName::None => Self::None,
            ControllerName::Fixed => Self::Fixed,
            _ => Self::Steered,
        }
    }
}

pub fn usual_call() -> Usage {
    Usage { input: CALL_INPUT, cached: CACHED_INPUT, output: CALL_OUTPUT, ..Usage::default() }
}

/// How many usual calls the role makes in a mean run.
pub fn calls(setting: Setting, control: Control, role: Role) -> f64 {
    // The steered runs are those in which the Worker's model played all three roles.
    let usd = match (setting, control) {
        (Setting::Type2, Control::None) => 1.04,
        (Setting::Type2, Control::Fixed) => 1.08,
        (Setting::Type2, Control::Steered) => 4.30,
        (Setting::Type3, Control::None) => 2.01,
        (Setting::Type3, Control::Fixed) => 5.58,
        (Setting::Type3, Control::Steered) => 6.89,
    };
    let share = match (control, role) {
        (Control::Steered, Role::Worker) => 0.7,
        (Control::Steered, Role::Reporter) => 0.2,
        (Control::Steered, Role::Controller) => 0.1,
        (_, Role::Worker) => 1.0,
        _ => 0.0,
    };
    share * usd * 1e6 / (CALL_INPUT as f64 * INPUT_USD + CALL_OUTPUT as f64 * OUTPUT_USD)
}

pub fn noise(setting: Setting) -> Noise {
    match setting {
        Setting::Type2 => Noise::OF_SLICES,
        Setting::Type3 => Noise::OF_WHOLE_TASKS,
    }
}
