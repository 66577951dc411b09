//! General helpers, which know nothing of the product.

pub mod any_case;
pub mod disk;
pub mod git;
pub mod handle;
pub mod json;
pub mod jsonl;
pub mod lenient;
pub mod number;
pub mod open_files;
pub mod period;
pub mod process_group;
pub mod secrets;
pub mod stopwatch;
pub mod text;
pub mod toml_file;
pub mod url;
pub mod walk;
pub mod yaml;
