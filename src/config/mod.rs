//! What users can say, by flags or in files. Each option is declared once, as a field of one of these groups. Its flag,
//! its key in a file, its JSON Schema and its line in the docs all come from that field.

mod authors_plan;
mod drive;
mod drive_changes;
mod drive_method;
mod execution;
mod file;
mod layer;
mod loop_options;
mod method;
mod methods;
mod model;
mod panel;
mod plan_file;
pub mod ranges;
#[cfg(test)]
pub mod reference;
mod sandbox;
mod sbatch;

pub use self::drive::{DriveLimits, DriveOptions, in_folder};
pub use self::drive_changes::DriveChanges;
pub use self::drive_method::method_in_plan;
pub use self::execution::ExecutionOptions;
pub use self::layer::{Given, Layer};
pub use self::loop_options::LoopFlags;
pub use self::method::MethodOptions;
pub use self::methods::WantedMethod;
pub use self::model::ModelOptions;
pub use self::panel::{PanelOptions, Slices};
pub use self::plan_file::{PanelConfig, PlanFile};
pub use self::sandbox::{SandboxOptions, TaskOptions};
pub use self::sbatch::sbatch_words;
