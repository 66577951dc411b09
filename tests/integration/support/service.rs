//! The machine's one Docker engine and one Slurm, which most tests can share and a few need to themselves.

use std::fs::File;
use std::path::Path;

pub static DOCKER: Service = Service("docker.lock");
pub static SLURM: Service = Service("slurm.lock");

/// The name of its lock's file. The lock is a file's, since CI runs the tests in two processes.
pub struct Service(&'static str);

/// A test's use of a service, which ends on drop.
pub type Use = File;

impl Service {
    /// A test may hold several of these.
    #[must_use]
    pub fn shared(&self) -> Use {
        self.locked(File::lock_shared)
    }

    /// Waits until no other test uses the service, and keeps the others waiting.
    #[must_use]
    pub fn exclusive(&self) -> Use {
        self.locked(File::lock)
    }

    fn locked(&self, lock: fn(&File) -> std::io::Result<()>) -> Use {
        let file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.0)).unwrap();
        lock(&file).unwrap();
        file
    }
}
