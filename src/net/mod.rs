//! What a sandbox may reach, and the proxy that enforces it.

mod clients;
mod dial;
mod hosts;
mod machine;
mod policy;
mod proxy;

pub use clients::{PROXY_ADDRESS, hosts_file, java_properties, proxy_variables};
pub use hosts::{HostPattern, OpenHost};
pub use policy::{Forward, NetworkPolicy, Refusal};
pub use proxy::Proxy;
