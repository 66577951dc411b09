//! Keeps track of what commands leave running, and ends it.
//!
//! The guest inherits every orphan, as the first process of its namespace or as a subreaper, so a
//! process that left its group or session is still found among its children. Which command an
//! orphan came from is told by its limit on file locks: Linux inherits that limit and does not
//! enforce it, so each command is given a value of its own as a tag.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::processes::{self, Subtree};
use crate::protocol::services::Services;
use crate::sandbox::command::READ_AND_RUN;

/// Enough for any build, and few enough that the machine survives a fork bomb.
const MAX_PROCESSES: u64 = 8192;
/// Large, in case a program reads the limit and obeys it.
const FIRST_TAG: u64 = 1 << 30;
/// How long processes may take to die.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

type Tag = Option<u64>;

pub struct Reaper {
    commands_run: u64,
    /// The start of the script of each command whose leftovers live on.
    kept: HashMap<Tag, String>,
    /// Without a subreaper, the process groups of those commands are all that can be found again.
    kept_groups: Vec<Pid>,
}

impl Reaper {
    pub fn new() -> Result<Self> {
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
            // When memory runs out, the kernel should kill a command and not the harness.
            fs::write("/proc/self/oom_score_adj", "500").ok();
            process::set_child_subreaper(Some(process::getpid()))?;
            // Keeps commands from tracing the guest or opening its pipes through /proc.
            process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
        }
        Ok(Self { commands_run: 0, kept: HashMap::new(), kept_groups: Vec::new() })
    }

    /// Gives a new tag to what is started from now on.
    pub fn begin_command(&mut self) {
        self.commands_run += 1;
        #[cfg(target_os = "linux")]
        {
            let maximum = process::getrlimit(Resource::Locks).maximum;
            let tag = FIRST_TAG.min(maximum.unwrap_or(u64::MAX) / 2) + self.commands_run;
            process::setrlimit(Resource::Locks, Rlimit { current: Some(tag), maximum }).ok();
        }
    }

    /// `None` while the shell runs. Orphans that have exited are reaped too.
    pub fn exit_code_of(shell: Pid) -> Option<i32> {
        let mut ended = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok()?);
        let (_, status) = ended.find(|(pid, _)| *pid == shell)?;
        Some(status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)))
    }

    /// Reaps the children that have exited.
    pub fn has_living_children() -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Kills a child and the group that it leads.
    pub fn kill(child: Pid) {
        process::kill_process_group(child, Signal::KILL).ok();
        process::kill_process(child, Signal::KILL).ok();
    }

    /// Lets what the last command left live on.
    pub fn keep_leftovers(&mut self, shell: Pid, script: &str) {
        if cfg!(not(target_os = "linux")) {
            self.kept_groups.push(shell);
            self.kept_groups.retain(|group| process::test_kill_process_group(*group).is_ok());
        }
        for subtree in living_subtrees() {
            self.kept.entry(tag_of(subtree.root)).or_insert_with(|| shortened(script.trim()));
        }
    }

    pub fn is_service(&self, subtree: &Subtree) -> bool {
        self.kept.contains_key(&tag_of(subtree.root))
    }

    /// Ends these processes, and with them all else that their command left, which might start them again.
    pub fn end_service(subtree: &Subtree) {
        let tag = tag_of(subtree.root);
        let deadline = Instant::now() + KILL_TIMEOUT;
        while Instant::now() < deadline {
            let mut to_kill = processes::subtrees();
            to_kill.retain(|subtree| tag_of(subtree.root) == tag);
            if to_kill.is_empty() {
                return;
            }
            for subtree in to_kill {
                subtree.members.into_iter().for_each(Self::kill);
                // Reap only this process, since the running command's exit status is still to be read.
                process::waitpid(Some(subtree.root), WaitOptions::NOHANG).ok();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Ends all that the last command started.
    pub fn end_leftovers(&self, shell: Pid) {
        process::kill_process_group(shell, Signal::KILL).ok();
        self.kill_unkept();
    }

    pub fn end_all(&mut self) {
        for group in self.kept_groups.drain(..) {
            process::kill_process_group(group, Signal::KILL).ok();
        }
        self.kept.clear();
        self.kill_unkept();
    }

    pub fn services(&self) -> Services {
        let subtrees = living_subtrees();
        let describe = |subtree: &Subtree| match processes::command_line(subtree.root) {
            // A subshell has our own command line, which says nothing of what it does.
            line if line.is_empty() || line.ends_with(READ_AND_RUN) => self.kept.get(&tag_of(subtree.root)).cloned(),
            line => Some(shortened(&line)),
        };
        let mut services = Services::default();
        for command in subtrees.iter().filter_map(describe) {
            if services.commands.len() < Services::MAX_COMMANDS {
                services.commands.insert(command);
            }
        }
        services.ports = processes::ports(subtrees.into_iter().flat_map(|subtree| subtree.members));
        services
    }

    fn kill_unkept(&self) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        while Self::has_living_children() && Instant::now() < deadline {
            if process::getpid().is_init() && self.kept.is_empty() {
                // Group 1 means every process of the namespace at once, so none can escape by forking.
                process::kill_process_group(Pid::INIT, Signal::KILL).ok();
            } else {
                let mut to_kill = processes::subtrees();
                to_kill.retain(|subtree| !self.is_service(subtree));
                if to_kill.is_empty() {
                    return;
                }
                to_kill.into_iter().flat_map(|subtree| subtree.members).for_each(Self::kill);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// With no child, this costs one system call.
fn living_subtrees() -> Vec<Subtree> {
    if Reaper::has_living_children() { processes::subtrees() } else { Vec::new() }
}

fn tag_of(pid: Pid) -> Tag {
    processes::number_after("Max file locks", &processes::read(pid, "limits")?)
}

fn shortened(command: &str) -> String {
    command[..command.floor_char_boundary(Services::MAX_COMMAND_BYTES)].to_owned()
}
