//! The tests that run the binary. They are one program, so that their support code is compiled and linked once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a helper's failure is its test's")]

mod acp;
mod anthropic;
mod architecture;
mod assets;
mod authors_cases;
mod caching;
mod docker;
mod docker_contents;
mod drive_control;
mod drive_repository;
mod drive_toolchains;
mod endpoints;
mod files;
mod fork;
mod formats;
mod grading;
mod harbor;
mod help;
mod human;
mod install;
mod keys;
mod left_out;
mod limits;
mod money;
mod network;
mod outputs;
mod plans;
mod prices;
mod programs;
mod protocol;
mod providers;
mod report;
mod resources;
mod resume;
mod scbench;
mod slices;
mod slurm;
mod slurm_locks;
mod support;
mod tasks;
mod tools;
mod type1;
mod type1_build;
