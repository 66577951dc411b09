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

use super::warden::ContainerInit;

/// In KiB, and more than any machine has.
const FIRST_LIMIT: u64 = 1 << 40;
const MAX_TAGS: u64 = 1 << 32;
const ENDING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag(u64);

impl Tag {
    /// Our own processes, and those of a user who looks into the container.
    pub const HARNESS: Self = Self(0);
    pub const ENTRY_POINT: Self = Self(1);

    /// Shell text that tags the shell.
    pub fn claim(self) -> String {
        format!("ulimit -S -m {} 2>/dev/null", FIRST_LIMIT + self.0)
    }

    fn of_limit(bytes: u64) -> Option<Self> {
        (bytes >> 10).checked_sub(FIRST_LIMIT).filter(|&number| number < MAX_TAGS).map(Self)
    }

    /// Whether it is a command's, which is even, or an agent's, which is odd.
    pub fn is_work(self) -> bool {
        self != Self::HARNESS && self != Self::ENTRY_POINT
    }

    pub fn is_command(self) -> bool {
        self.is_work() && self.0.is_multiple_of(2)
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub pid: u32,
    /// 0 for a process that the engine started, and 1 for one whose parent has exited.
    pub parent: u32,
    /// How many of its ancestors are listed.
    pub depth: usize,
    group: u32,
    session: u32,
    started: u64,
    own_tag: Option<Tag>,
    pub tag: Tag,
    /// Only of a process whose parent has exited.
    pub arguments: String,
}

impl Member {
    /// `None` for the first process, and for one that has exited.
    fn parse(line: &str) -> Option<Self> {
        let (numbers, arguments) = line.split_once('\t')?;
        let fields: Vec<_> = numbers.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let small = |index| u32::try_from(number(index)?).ok();
        // A process whose first thread has exited looks dead while its other threads run.
        let is_dead = *fields.get(1)? == "Z" && number(18)? <= 1;
        let member = Self {
            pid: small(0)?,
            parent: small(2)?,
            depth: 0,
            group: small(3)?,
            session: small(4)?,
            started: number(20)?,
            own_tag: Tag::of_limit(number(23)?),
            tag: Tag::HARNESS,
            arguments: arguments.trim().to_owned(),
        };
        (member.pid != 1 && !is_dead).then_some(member)
    }

    /// Started by a command or an agent, and not the shell that we ran it in.
    pub fn is_leftover(&self) -> bool {
        self.tag.is_work() && self.parent != 0
    }
}

pub struct Processes {
    warden: Arc<ContainerInit>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Tag,
    issued: u64,
    /// By id and start time.
    known: HashMap<(u32, u64), Tag>,
    /// Each reads and drops the output of what a finished command left running.
    drains: HashMap<Tag, JoinSet<()>>,
}

impl State {
    /// `su` and `sudo` reset the limit, so a process without a tag has that of its parent or its session.
    fn attribute(&mut self, members: &mut [Member]) {
        members.sort_by_key(|member| (member.started, member.pid));
        let mut by_pid = HashMap::new();
        let mut depths = HashMap::new();
        let mut by_session = HashMap::new();
        for member in members.iter_mut() {
            let remembered = self.known.get(&(member.pid, member.started));
            let inherited = remembered.or(by_pid.get(&member.parent)).or(by_session.get(&member.session));
            let otherwise = if member.parent == 0 { Tag::HARNESS } else { self.latest };
            member.tag = member.own_tag.or(inherited.copied()).unwrap_or(otherwise);
            member.depth = depths.get(&member.parent).map_or(0, |depth| depth + 1);
            depths.insert(member.pid, member.depth);
            by_pid.insert(member.pid, member.tag);
            by_session.insert(member.session, member.tag);
        }
        self.known = members.iter().map(|member| ((member.pid, member.started), member.tag)).collect();
    }
}

impl Processes {
    pub fn new(warden: Arc<ContainerInit>) -> Self {
        Self { warden, state: Mutex::default() }
    }

    pub fn new_command_tag(&self) -> Tag {
        let mut state = self.state.lock();
        state.issued += 1;
        Tag(2 * state.issued)
    }

    pub fn new_agent_tag(&self) -> Tag {
        Tag(self.new_command_tag().0 + 1)
    }

    /// Processes that nothing else accounts for are this one's from now on.
    pub fn begin(&self, tag: Tag) {
        self.state.lock().latest = tag;
    }

    /// The task is dropped once the command's leftovers are gone.
    pub fn keep_draining(&self, tag: Tag, drain: impl Future<Output = ()> + Send + 'static) {
        self.state.lock().drains.entry(tag).or_default().spawn(drain);
    }

    pub async fn list(&self) -> Result<Vec<Member>> {
        let table = self.warden.read("processes").await?;
        let mut members: Vec<_> = table.lines().filter_map(Member::parse).collect();
        let mut state = self.state.lock();
        state.attribute(&mut members);
        let in_use: HashSet<_> = members.iter().filter(|member| member.parent != 0).map(|member| member.tag).collect();
        state.drains.retain(|tag, _| in_use.contains(tag));
        Ok(members)
    }

    /// Kills these processes, and gives the rest.
    pub async fn end(&self, is_doomed: impl Fn(&Member) -> bool) -> Result<Vec<Member>> {
        let deadline = Instant::now() + ENDING_TIME;
        loop {
            let (doomed, spared): (Vec<_>, Vec<_>) = self.list().await?.into_iter().partition(&is_doomed);
            if doomed.is_empty() || Instant::now() >= deadline {
                return Ok(spared);
            }
            self.warden.ask(&kill_request(&doomed, &spared)).await?;
        }
    }
}

/// A signal to a whole group is one that no fork outruns.
fn kill_request(doomed: &[Member], spared: &[Member]) -> String {
    let shared: HashSet<_> = spared.iter().map(|member| member.group).chain([0, 1]).collect();
    let target = |member: &Member| match shared.contains(&member.group) {
        true => member.pid.to_string(),
        false => format!("-{}", member.group),
    };
    let targets: HashSet<_> = doomed.iter().map(target).collect();
    format!("kill -9 -- {}", Vec::from_iter(targets).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(pid: u32, parent: u32, session: u32, tag: Option<u64>) -> Member {
        let limit = tag.map_or(u64::MAX, |tag| (FIRST_LIMIT + tag) << 10);
        let line =
            format!("{pid} S {parent} {session} {session} 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {pid} 0 0 {limit} 0\tx");
        Member::parse(&line).unwrap()
    }

    #[test]
    fn a_process_without_a_tag_has_that_of_its_parent_its_session_or_the_latest_command() {
        let mut state = State { latest: Tag(7), ..State::default() };
        let mut members = [
            member(10, 1, 10, Some(3)),
            member(11, 10, 11, None),
            member(12, 1, 10, None),
            member(13, 1, 13, None),
            member(14, 0, 14, None),
        ];
        state.attribute(&mut members);
        assert_eq!(members.each_ref().map(|member| member.tag.0), [3, 3, 3, 7, 0]);

        state.latest = Tag(8);
        let mut later = [member(13, 1, 13, None)];
        state.attribute(&mut later);
        assert_eq!(later[0].tag, Tag(7));
    }
}
