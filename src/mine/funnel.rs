//! How many changes were seen, and why each that is no task was dropped.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::stats::Noise;
use crate::util::text::{counted, one_line, shell_word};

/// As `run` has by default.
const REPEATS_OF_A_PANEL: f64 = 3.0;

/// In the order in which a change meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    #[strum(to_string = "has no commit before it")]
    NoParent,
    #[strum(to_string = "changes no test")]
    NoTests,
    #[strum(to_string = "changes no code")]
    NoCode,
    #[strum(to_string = "needs files that the clone lacks, or too many")]
    Unreadable,
    #[strum(to_string = "is in no project that can be set up")]
    NoProject,
    #[strum(to_string = "cannot be set up")]
    SetupFailed,
    #[strum(to_string = "broke its sandbox")]
    SandboxFailed,
    #[strum(to_string = "passes no test after the change")]
    DoesNotBuild,
    #[strum(to_string = "has tests that hang")]
    Hangs,
    #[strum(to_string = "fails its own tests")]
    NewTestsFail,
    #[strum(to_string = "has tests that skip themselves")]
    TestsSkip,
    #[strum(to_string = "has no test that fails before it")]
    NoFailingTest,
    #[strum(to_string = "has a start that does not build")]
    StartBroken,
    #[strum(to_string = "has only flaky tests that fail before it")]
    Flaky,
    #[strum(to_string = "breaks another test")]
    BreaksTests,
    #[strum(to_string = "has tests that need private names")]
    PrivateNames,
    #[strum(to_string = "has a message that says too little")]
    ThinMessage,
    #[strum(to_string = "would leak its solution or its tests")]
    Leak,
    #[strum(to_string = "is the same change as another")]
    Duplicate,
    #[strum(to_string = "got no usable text from the author")]
    AuthorFailed,
    #[strum(to_string = "found no chain to join")]
    Unchained,
}

#[derive(Clone, Debug)]
pub struct Dropped {
    pub reason: Reason,
    pub detail: String,
    pub log: String,
}

#[derive(Default, Serialize)]
pub struct Funnel {
    pub seen: usize,
    /// Those that touch both code and tests.
    pub candidates: usize,
    pub proved: usize,
    pub dropped: BTreeMap<Reason, DropCount>,
    /// The tasks that this command wrote.
    pub written: Vec<String>,
    /// All that the folder holds.
    pub tasks: usize,
    /// In points of success rate.
    pub gap_settled: Option<u32>,
    /// Why each repository that was given up on was.
    pub stopped: Vec<String>,
    pub seconds: Timing,
}

#[derive(Serialize)]
pub struct DropCount {
    pub count: usize,
    pub example: Example,
}

#[derive(Serialize)]
pub struct Example {
    pub family: String,
    pub commit: String,
    pub detail: String,
    pub log: Option<PathBuf>,
}

/// Those of tests and set-up are summed over all sandboxes.
#[derive(Default, Serialize)]
pub struct Timing {
    pub elapsed: f64,
    pub tests: f64,
    pub tests_cpu: f64,
    pub setup: f64,
}

impl Reason {
    pub fn is_of_candidate(self) -> bool {
        self > Self::NoCode
    }

    pub fn is_after_proof(self) -> bool {
        self >= Self::PrivateNames
    }

    /// Whether this machine, its network or the clone may be the cause.
    pub fn is_of_setup(self) -> bool {
        (Self::Unreadable..=Self::Hangs).contains(&self)
    }

    /// Whether a later `mine` with the same flags tries the change again. Each try of one that hangs takes long.
    pub fn is_retried(self) -> bool {
        self.is_of_setup() && self != Self::Hangs
    }

    pub fn because(self, detail: impl AsRef<str>) -> Dropped {
        Dropped { reason: self, detail: one_line(detail.as_ref(), 400), log: String::new() }
    }
}

impl Dropped {
    pub fn with_log(self, log: impl Into<String>) -> Self {
        Self { log: log.into(), ..self }
    }
}

impl Funnel {
    pub fn count_kept(&mut self) {
        self.seen += 1;
        self.candidates += 1;
        self.proved += 1;
    }

    pub fn count_dropped(&mut self, reason: Reason, example: Example) {
        self.seen += 1;
        self.candidates += usize::from(reason.is_of_candidate());
        self.proved += usize::from(reason.is_after_proof());
        self.dropped.entry(reason).or_insert(DropCount { count: 0, example }).count += 1;
    }

    pub fn count_tasks(&mut self, tasks: usize) {
        self.tasks = tasks;
        self.gap_settled = Noise::OF_WHOLE_TASKS.smallest_gap_of_panel(tasks, REPEATS_OF_A_PANEL, 1);
    }

    fn write_dropped(&self, f: &mut impl Write, is_shown: impl Fn(Reason) -> bool) -> fmt::Result {
        for (reason, DropCount { count, example }) in self.dropped.iter().filter(|(reason, _)| is_shown(**reason)) {
            let Example { family, commit, detail, log } = example;
            writeln!(f, "{:>7}    {reason}, such as {family} {commit:.10}", format!("-{count}"))?;
            if !detail.is_empty() {
                writeln!(f, "{:13}{}", "", one_line(detail, 200))?;
            }
            log.iter().try_for_each(|log| writeln!(f, "{:13}log: {}", "", shell_word(log)))?;
        }
        Ok(())
    }
}

impl fmt::Display for Funnel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>7}  changes seen", self.seen)?;
        self.write_dropped(f, |reason| !reason.is_of_candidate())?;
        writeln!(f, "{:>7}  touch code and tests", self.candidates)?;
        self.write_dropped(f, |reason| reason.is_of_candidate() && !reason.is_after_proof())?;
        writeln!(f, "{:>7}  proved", self.proved)?;
        self.write_dropped(f, Reason::is_after_proof)?;
        writeln!(f, "{:>7}  tasks written now", self.written.len())?;
        let tasks = counted(self.tasks, "task");
        match self.gap_settled {
            Some(gap) => writeln!(f, "\nThe folder holds {tasks}, which can settle a gap of about {gap} points."),
            None => writeln!(f, "\nThe folder holds {tasks}: too few to settle any gap between two methods."),
        }
    }
}
