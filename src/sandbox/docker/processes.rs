//! Which processes run in a container, and who started each.
//!
//! Whatever we start gets a number of its own as its limit on resident memory, which Linux does not enforce. Every
//! descendant inherits that tag, whichever session it moves to, and `/proc/PID/stat` shows it to any user.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::init::ContainerInit;

/// The memory limit that encodes tag 0, in KiB. It is more than any machine has.
const FIRST_LIMIT: u64 = 1 << 40;
const MAX_TAGS: u64 = 1 << 32;
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProcessTag(u64);

impl ProcessTag {
    /// Our own processes, and those of a user who looks into the container.
    pub const HARNESS: Self = Self(0);
    pub const ENTRY_POINT: Self = Self(1);

    /// Shell text that gives the shell this tag.
    pub fn tagging_command(self) -> String {
        format!("ulimit -S -m {} 2>/dev/null", FIRST_LIMIT + self.0)
    }

    fn of_limit(bytes: u64) -> Option<Self> {
        (bytes >> 10).checked_sub(FIRST_LIMIT).filter(|&number| number < MAX_TAGS).map(Self)
    }

    /// Whether it belongs to a command (an even number) or an agent (an odd one).
    pub fn is_work(self) -> bool {
        self != Self::HARNESS && self != Self::ENTRY_POINT
    }

    pub fn is_command(self) -> bool {
        self.is_work() && self.0.is_multiple_of(2)
    }
}

#[derive(Clone, Debug)]
pub struct ContainerProcess {
    pub pid: u32,
    /// 0 for a process that the engine started, and 1 for one whose parent has exited.
    pub parent: u32,
    /// How many of its ancestors are listed.
    pub depth: usize,
    group: u32,
    session: u32,
    started: u64,
    own_tag: Option<ProcessTag>,
    pub tag: ProcessTag,
    /// The command line, which is read only for a process whose parent has exited.
    pub arguments: String,
}

impl ContainerProcess {
    /// `None` for the first process, and for one that has exited.
    fn parse(line: &str) -> Option<Self> {
        let (numbers, arguments) = line.split_once('\t')?;
        let fields: Vec<_> = numbers.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let small = |index| u32::try_from(number(index)?).ok();
        // A process whose first thread has exited looks dead while its other threads run.
        let is_dead = *fields.get(1)? == "Z" && number(18)? <= 1;
        let process = Self {
            pid: small(0)?,
            parent: small(2)?,
            depth: 0,
            group: small(3)?,
            session: small(4)?,
            started: number(20)?,
            own_tag: ProcessTag::of_limit(number(23)?),
            tag: ProcessTag::HARNESS,
            arguments: arguments.trim().to_owned(),
        };
        (process.pid != 1 && !is_dead).then_some(process)
    }

    /// Whether a command or an agent started it, as opposed to being the shell that we started.
    pub fn is_leftover(&self) -> bool {
        self.tag.is_work() && self.parent != 0
    }
}

pub struct ProcessTracker {
    init: Arc<ContainerInit>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: ProcessTag,
    issued: u64,
    /// The tag of each process seen so far, by pid and start time.
    known: HashMap<(u32, u64), ProcessTag>,
    /// Each reads and drops the output of what a finished command left running.
    drains: HashMap<ProcessTag, JoinSet<()>>,
}

impl State {
    /// `su` and `sudo` reset the limit, so a process without a tag has that of its parent or its session.
    fn attribute(&mut self, processes: &mut [ContainerProcess]) {
        processes.sort_by_key(|process| (process.started, process.pid));
        let mut by_pid = HashMap::new();
        let mut depths = HashMap::new();
        let mut by_session = HashMap::new();
        for process in processes.iter_mut() {
            let remembered = self.known.get(&(process.pid, process.started));
            let inherited = remembered.or(by_pid.get(&process.parent)).or(by_session.get(&process.session));
            let otherwise = if process.parent == 0 { ProcessTag::HARNESS } else { self.latest };
            process.tag = process.own_tag.or(inherited.copied()).unwrap_or(otherwise);
            process.depth = depths.get(&process.parent).map_or(0, |depth| depth + 1);
            depths.insert(process.pid, process.depth);
            by_pid.insert(process.pid, process.tag);
            by_session.insert(process.session, process.tag);
        }
        self.known = processes.iter().map(|process| ((process.pid, process.started), process.tag)).collect();
    }
}

impl ProcessTracker {
    pub fn new(init: Arc<ContainerInit>) -> Self {
        Self { init, state: Mutex::default() }
    }

    pub fn new_command_tag(&self) -> ProcessTag {
        let mut state = self.state.lock();
        state.issued += 1;
        ProcessTag(2 * state.issued)
    }

    pub fn new_agent_tag(&self) -> ProcessTag {
        ProcessTag(self.new_command_tag().0 + 1)
    }

    /// From now on, processes of unknown origin get this tag.
    pub fn begin(&self, tag: ProcessTag) {
        self.state.lock().latest = tag;
    }

    /// Runs `drain` until the processes that the command left have exited.
    pub fn keep_draining(&self, tag: ProcessTag, drain: impl Future<Output = ()> + Send + 'static) {
        self.state.lock().drains.entry(tag).or_default().spawn(drain);
    }

    pub async fn list(&self) -> Result<Vec<ContainerProcess>> {
        let table = self.init.read("processes").await?;
        let mut processes: Vec<_> = table.lines().filter_map(ContainerProcess::parse).collect();
        let mut state = self.state.lock();
        state.attribute(&mut processes);
        let in_use: HashSet<_> =
            processes.iter().filter(|process| process.parent != 0).map(|process| process.tag).collect();
        state.drains.retain(|tag, _| in_use.contains(tag));
        Ok(processes)
    }

    /// Kills these processes, and gives the rest.
    pub async fn end(&self, should_kill: impl Fn(&ContainerProcess) -> bool) -> Result<Vec<ContainerProcess>> {
        let deadline = Instant::now() + KILL_TIMEOUT;
        loop {
            let (to_kill, survivors): (Vec<_>, Vec<_>) = self.list().await?.into_iter().partition(&should_kill);
            if to_kill.is_empty() || Instant::now() >= deadline {
                return Ok(survivors);
            }
            self.init.ask(&kill_request(&to_kill, &survivors)).await?;
        }
    }
}

/// Kills whole process groups where it can, because a process cannot escape that by forking.
fn kill_request(to_kill: &[ContainerProcess], survivors: &[ContainerProcess]) -> String {
    let shared: HashSet<_> = survivors.iter().map(|process| process.group).chain([0, 1]).collect();
    let target = |process: &ContainerProcess| match shared.contains(&process.group) {
        true => process.pid.to_string(),
        false => format!("-{}", process.group),
    };
    let targets: HashSet<_> = to_kill.iter().map(target).collect();
    format!("kill -9 -- {}", Vec::from_iter(targets).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, parent: u32, session: u32, tag: Option<u64>) -> ContainerProcess {
        let limit = tag.map_or(u64::MAX, |tag| (FIRST_LIMIT + tag) << 10);
        let line =
            format!("{pid} S {parent} {session} {session} 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {pid} 0 0 {limit} 0\tx");
        ContainerProcess::parse(&line).unwrap()
    }

    #[test]
    fn a_process_without_a_tag_has_that_of_its_parent_its_session_or_the_latest_command() {
        let mut state = State { latest: ProcessTag(7), ..State::default() };
        let mut processes = [
            process(10, 1, 10, Some(3)),
            process(11, 10, 11, None),
            process(12, 1, 10, None),
            process(13, 1, 13, None),
            process(14, 0, 14, None),
        ];
        state.attribute(&mut processes);
        assert_eq!(processes.each_ref().map(|process| process.tag.0), [3, 3, 3, 7, 0]);

        state.latest = ProcessTag(8);
        let mut later = [process(13, 1, 13, None)];
        state.attribute(&mut later);
        assert_eq!(later[0].tag, ProcessTag(7));
    }
}
