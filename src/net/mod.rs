//! What a sandbox may reach, and the proxy that holds it to that.

mod policy;

pub use policy::{HostPattern, OpenHost, Refusal};
