//! The `looparena` program. It is extended through files and commands, so the library exports only its entry point.

mod cli;
mod config;
mod drive;
mod episode;
mod executor;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod journal;
mod mine;
mod model;
mod net;
mod panel;
mod plan;
mod protocol;
mod report;
mod runner;
mod sandbox;
mod stats;
mod task;
mod type1;
mod ui;
mod util;
mod workspace;

pub use cli::main;
