//! Type I: asking a model to pick the best of four Contracts, and making such questions by replay.

pub mod answer;
pub mod baselines;
pub mod build;
mod evaluation;
mod layout;
mod question;
mod results;

pub use self::evaluation::{Evaluation, EvaluationOptions};
pub use self::question::load;
pub use self::results::table;
