//! Ends what a command leaves running.
//!
//! The guest inherits every orphan, as the first process of its namespace or as a subreaper, so a
//! process that left its group or session is still found among its children.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

/// Enough for any build, and few enough that a fork bomb leaves the machine standing.
const MAX_PROCESSES: u64 = 8192;

pub struct Reaper {
    spared_groups: HashSet<i32>,
}

impl Reaper {
    pub fn take_charge() -> Result<Self> {
        // Fails only under bubblewrap, which has already made a session.
        process::setsid().ok();
        let limit = |resource, most| process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
        limit(Resource::Core, 0)?;
        if process::getpid().is_init() {
            // Fails only where the limit is lower already.
            limit(Resource::Nproc, MAX_PROCESSES).ok();
        }
        #[cfg(target_os = "linux")]
        {
            // When memory runs out, the kernel is to take a command and not the harness.
            fs::write("/proc/self/oom_score_adj", "500").ok();
            process::set_child_subreaper(Some(process::getpid()))?;
            // Keeps commands from tracing the guest or opening its pipes through /proc.
            process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
        }
        Ok(Self { spared_groups: HashSet::new() })
    }

    /// `None` while the shell runs. Orphans that have exited are reaped too.
    pub fn exit_code_of(shell: Pid) -> Option<i32> {
        let mut ended = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok()?);
        let (_, status) = ended.find(|(pid, _)| *pid == shell)?;
        Some(status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)))
    }

    /// Kills a child and the group that it leads.
    pub fn kill(child: Pid) {
        process::kill_process_group(child, Signal::KILL).ok();
        process::kill_process(child, Signal::KILL).ok();
    }

    pub fn spare_leftovers(&mut self) {
        self.spared_groups.extend(children().map(|(_, group)| group));
    }

    pub fn end_leftovers(&self, shell: Pid) {
        process::kill_process_group(shell, Signal::KILL).ok();
        self.sweep();
    }

    pub fn end_all(&mut self) {
        self.spared_groups.clear();
        self.sweep();
    }

    fn sweep(&self) {
        let deadline = Instant::now() + Duration::from_secs(5);
        while has_living_children() && Instant::now() < deadline {
            if process::getpid().is_init() && self.spared_groups.is_empty() {
                // Group 1 means every process of the namespace at once, which no fork outruns.
                process::kill_process_group(Pid::INIT, Signal::KILL).ok();
            } else {
                let doomed = children().filter(|(_, group)| !self.spared_groups.contains(group));
                if doomed.map(|(child, _)| Self::kill(child)).count() == 0 {
                    return;
                }
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn has_living_children() -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Each child of this process, with its process group.
fn children() -> impl Iterator<Item = (Pid, i32)> {
    let own_id = process::getpid().as_raw_nonzero().get();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // "pid (name) state parent group ...", where the name may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let mut numbers = stat.rsplit_once(')')?.1.split_whitespace().skip(1).map(str::parse::<i32>);
        let (parent, group) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        (parent == own_id).then_some((pid, group))
    })
}
