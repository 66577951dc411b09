//! Stands in for `namespace` on systems other than Linux, where bubblewrap is refused before any of this is reached.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;

use super::sockets::SocketKind;

pub const JOIN_ARGUMENT: &str = "join";

fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "only Linux has network namespaces")
}

pub fn send_socket(_: SocketKind) -> Result<()> {
    Err(unsupported().into())
}

pub fn receive(_: impl AsFd) -> io::Result<Option<OwnedFd>> {
    Err(unsupported())
}

pub fn add_address(_: impl AsFd, _: IpAddr) -> Result<()> {
    Err(unsupported().into())
}

pub fn join_and_run(_: impl Iterator<Item = OsString>) -> Result<()> {
    Err(unsupported().into())
}
