//! What `/proc` says of the guest's descendants. Where there is no `/proc`, it has none.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;

use rustix::process::{Pid, getpid};

const TCP_LISTENING: &str = "0A";
const UDP_UNCONNECTED: &str = "07";

/// A child of the guest, and all that descends from it.
pub struct Subtree {
    pub root: Pid,
    /// The processes, with the root first.
    pub members: Vec<Pid>,
}

pub fn subtrees() -> Vec<Subtree> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(parse_pid);
        if let Some((pid, parent)) = pid.zip(pid.and_then(parent_of)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let roots = children.remove(&getpid()).unwrap_or_default();
    let subtree = |root| {
        let mut members = vec![root];
        let mut visited = 0;
        while let Some(member) = members.get(visited) {
            members.extend(children.remove(member).unwrap_or_default());
            visited += 1;
        }
        Subtree { root, members }
    };
    roots.into_iter().map(subtree).collect()
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

/// One of a process's files. `None` once the process is gone.
pub fn read(pid: Pid, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{}/{file}", pid.as_raw_nonzero())).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // "pid (name) state parent ...", where the name may hold anything.
    parse_pid(read(pid, "stat")?.rsplit_once(')')?.1.split_whitespace().nth(1)?)
}

/// The number that follows `label` at the start of a line.
pub fn number_after(label: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

pub fn command_line(pid: Pid) -> String {
    read(pid, "cmdline").unwrap_or_default().replace('\0', " ").trim().to_owned()
}

/// A link for each file, pipe or socket that the process has open.
pub fn descriptors(pid: Pid) -> impl Iterator<Item = std::path::PathBuf> {
    let listing = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero()));
    listing.into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The ports on which these processes listen. Others in the same network namespace are left out.
pub fn ports(processes: impl Iterator<Item = Pid>) -> BTreeSet<u16> {
    let socket_inode = |link| {
        let target = fs::read_link(link).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    };
    let inodes: HashSet<String> = processes.flat_map(descriptors).filter_map(socket_inode).collect();
    let mut ports = BTreeSet::new();
    if inodes.is_empty() {
        return ports;
    }
    let tables = [("tcp", TCP_LISTENING), ("tcp6", TCP_LISTENING), ("udp", UDP_UNCONNECTED), ("udp6", UDP_UNCONNECTED)];
    for (table, wanted_state) in tables {
        let port_of = |row: &str| {
            let fields: Vec<_> = row.split_whitespace().collect();
            let [_, address, _, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
            let port = u16::from_str_radix(address.rsplit_once(':')?.1, 16).ok()?;
            (state == wanted_state && port != 0 && inodes.contains(inode)).then_some(port)
        };
        let rows = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        ports.extend(rows.lines().filter_map(port_of));
    }
    ports
}
