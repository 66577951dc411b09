//! The sockets of a child of the harness and of its descendants, in whichever network namespace they are.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use rustix::process::Pid;

use crate::sandbox::local::guest::processes;

const TCP_TABLES: [&str; 2] = ["net/tcp", "net/tcp6"];
const UDP_TABLES: [&str; 2] = ["net/udp", "net/udp6"];

/// A socket that the guest creates in its network namespace and sends to the harness.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
pub enum SocketKind {
    Ipv4,
    Ipv6,
    Netlink,
}

struct Socket {
    port: u16,
    /// 0 if it listens, or is not connected.
    peer_port: u16,
}

/// The child and its descendants, breadth first.
pub fn process_tree(child: Pid) -> Vec<Pid> {
    processes::subtrees().into_iter().find(|tree| tree.root == child).map(|tree| tree.members).unwrap_or_default()
}

/// With no sandbox, a process whose parent has exited leaves the child's tree, and stays in its process group.
fn process_group(child: Pid) -> Vec<Pid> {
    // "pid (name) state parent group ...", where the name may hold anything.
    let group_of = |pid| Some(processes::read(pid, "stat")?.rsplit_once(')')?.1.split_whitespace().nth(2)?.to_owned());
    let Some(group) = group_of(child) else { return Vec::new() };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter(|pid| group_of(*pid).as_ref() == Some(&group)).collect()
}

/// The sockets of these processes. The child must be in the same network namespace as they are.
fn sockets(child: Pid, holders: Vec<Pid>, tables: &[&str]) -> Vec<Socket> {
    let links = holders.into_iter().flat_map(processes::descriptors).flat_map(fs::read_link);
    let open: HashSet<String> = links.map(|target| target.display().to_string()).collect();
    let parse = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let [_, address, peer, _, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let port_of = |address: &str| u16::from_str_radix(address.rsplit_once(':')?.1, 16).ok();
        let socket = Socket { port: port_of(address)?, peer_port: port_of(peer)? };
        open.contains(&format!("socket:[{inode}]")).then_some(socket)
    };
    let rows: String = tables.iter().filter_map(|table| processes::read(child, table)).collect();
    rows.lines().filter_map(parse).collect()
}

/// The TCP ports on which the child and its descendants listen, and the UDP ports that they have bound.
pub fn bound_ports(child: Pid) -> BTreeSet<u16> {
    let all = sockets(child, [process_tree(child), process_group(child)].concat(), &[TCP_TABLES, UDP_TABLES].concat());
    all.into_iter().filter(|socket| socket.peer_port == 0).map(|socket| socket.port).collect()
}

pub fn has_connection(child: Pid, from_port: u16, to_port: u16) -> bool {
    sockets(child, process_tree(child), &TCP_TABLES)
        .iter()
        .any(|socket| socket.port == from_port && socket.peer_port == to_port)
}
