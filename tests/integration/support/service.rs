//! The machine's one Docker engine and one Slurm, which most tests can share and a few need to themselves.

use std::any::Any;

use parking_lot::RwLock;

pub static DOCKER: Service = Service(RwLock::new(()));
pub static SLURM: Service = Service(RwLock::new(()));

pub struct Service(RwLock<()>);

/// A test's use of a service, which ends on drop.
pub type Use = Box<dyn Any>;

impl Service {
    /// A test may hold several of these.
    #[must_use]
    pub fn shared(&'static self) -> Use {
        Box::new(self.0.read_recursive())
    }

    /// Waits until no other test uses the service, and keeps the others waiting.
    #[must_use]
    pub fn exclusive(&'static self) -> Use {
        Box::new(self.0.write())
    }
}
