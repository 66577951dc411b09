//! Where runs are carried out: in this process, or as Slurm jobs.

mod local;
pub mod slurm;

pub use self::local::LocalExecutor;
