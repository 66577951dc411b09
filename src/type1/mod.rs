//! Type I: asking a model to pick the best of four Contracts, and making such questions by replay.

pub mod answer;
pub mod baselines;
pub mod build;
mod caller;
mod exam;
mod layout;
mod question;
mod receipts;
mod sheet;

pub use self::caller::ModelOptions;
pub use self::exam::{Evaluation, EvaluationOptions};
pub use self::question::load;
pub use self::sheet::table;
