//! What this binary does when a local sandbox starts it.

use anyhow::Result;

use super::guest;
use super::network::namespace;

/// The arguments after [`guest::GUEST_ARGUMENT`] say whether to join a network, or which sockets to hand out.
pub fn serve() -> Result<()> {
    let mut arguments = std::env::args_os().skip(2).peekable();
    if arguments.next_if_eq(namespace::JOIN_ARGUMENT).is_some() {
        return namespace::join_and_run(arguments);
    }
    arguments.try_for_each(|kind| namespace::send_socket(kind.to_string_lossy().parse()?))?;
    guest::serve()
}
