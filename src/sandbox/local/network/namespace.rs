//! Reaches into a sandbox's network namespace without privileges.
//!
//! A socket stays in the namespace in which it was created, so the guest creates some and sends them to the harness.
//! The harness owns the sandbox's user namespace, so unlike the guest it may bind any port there and add addresses.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};

use super::sockets::SocketKind;

pub const JOIN_ARGUMENT: &str = "join";

// From rtnetlink(7).
const NEW_ADDRESS: u16 = 20;
const REQUEST_ACKNOWLEDGE_REPLACE_CREATE: u16 = 0x1 | 0x4 | 0x100 | 0x400;
const NO_DUPLICATE_DETECTION: u8 = 0x2;
const LOCAL_ADDRESS_ATTRIBUTE: u16 = 2;
const LOOPBACK_INDEX: u32 = 1;
const HEADER_BYTES: usize = 16;

/// Sends a new socket back through standard input.
pub fn send_socket(kind: SocketKind) -> Result<()> {
    let socket = match kind {
        SocketKind::Ipv4 => net::socket(AddressFamily::INET, SocketType::STREAM, None),
        SocketKind::Ipv6 => net::socket(AddressFamily::INET6, SocketType::STREAM, None),
        SocketKind::Netlink => net::socket(AddressFamily::NETLINK, SocketType::RAW, None),
    };
    let socket = socket.with_context(|| format!("cannot make an {kind} socket"))?;
    let sockets = [socket.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    net::sendmsg(io::stdin(), &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// `None` if the guest has gone.
pub fn receive(guest: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(guest, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    }))
}

/// Gives the namespace's loopback interface one more address.
pub fn add_address(netlink: impl AsFd, address: IpAddr) -> Result<()> {
    let (process_tree, octets) = match address {
        IpAddr::V4(address) => (AddressFamily::INET, address.octets().to_vec()),
        IpAddr::V6(address) => (AddressFamily::INET6, address.octets().to_vec()),
    };
    let body = [
        &[process_tree.as_raw() as u8, octets.len() as u8 * 8, NO_DUPLICATE_DETECTION, 0][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &(4 + octets.len() as u16).to_ne_bytes(),
        &LOCAL_ADDRESS_ATTRIBUTE.to_ne_bytes(),
        &octets,
    ]
    .concat();
    let request = [
        &((HEADER_BYTES + body.len()) as u32).to_ne_bytes()[..],
        &NEW_ADDRESS.to_ne_bytes(),
        &REQUEST_ACKNOWLEDGE_REPLACE_CREATE.to_ne_bytes(),
        &[0; 8],
        &body,
    ]
    .concat();
    net::sendto(&netlink, &request, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
    let mut answer = [0; HEADER_BYTES + 4];
    net::recv(&netlink, &mut answer, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = answer;
    let status = i32::from_ne_bytes([a, b, c, d]);
    ensure!(status == 0, io::Error::from_raw_os_error(-status));
    Ok(())
}

/// Takes `PID PROGRAM ARGUMENTS...`, and becomes that program in the network namespace of that process.
/// Only a process with one thread may change its user namespace, which is why the harness cannot do this itself.
pub fn join_and_run(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let guest = arguments.next().and_then(|pid| Pid::from_raw(pid.to_str()?.parse().ok()?));
    let (Some(guest), Some(program)) = (guest, arguments.next()) else { bail!("expected a process and a program") };
    // Both in one call: bubblewrap nests two user namespaces, and the inner one alone has no right to the network.
    let namespaces = ThreadNameSpaceType::USER | ThreadNameSpaceType::NETWORK;
    pidfd_open(guest, PidfdFlags::empty())
        .and_then(|guest| move_into_thread_name_spaces(guest.as_fd(), namespaces))
        .context("cannot join the sandbox's network, which needs Linux 5.8 or later; on an older kernel, pass `--network host`")?;
    Err(std::os::unix::process::CommandExt::exec(std::process::Command::new(program).args(arguments)).into())
}
