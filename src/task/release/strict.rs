//! BeyondSWE's grader: the upstream verifier, held to the authors' count of tests and kept from a Worker's pytest hooks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use regex::Regex;
use tokio::sync::OnceCell;

use crate::protocol::text::tail;
use crate::protocol::verdict::{PolicyPass, Verdict};
use crate::sandbox::{Command, Exit, Output, Place, Purpose, Sandbox};
use crate::task::harbor::Verifier;
use crate::task::{Grader, Stage};
use crate::workspace::disk::{self, Scratch};
use crate::workspace::{Bundle, SavedState};

const SEARCH_TIME: Duration = Duration::from_secs(600);
pub const CONFTEST: &str = "conftest.py";
/// What `timeout` and the kernel's want of memory leave as a status.
const KILLED: [Exit; 2] = [Exit::Code(124), Exit::Code(137)];
/// Pytest's counts are at both ends of an output that may be long.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

pub struct Strict {
    pub verifier: Verifier,
    /// `None` for a task of writing a whole repository, whose reward is a fraction.
    pub expected: Option<usize>,
    /// The `conftest.py` files as the task began. For Type III they are read from the image.
    pub conftests: OnceCell<Bundle>,
    /// The `conftest.py` files that the reference solution changes.
    pub in_reference: Vec<PathBuf>,
}

async fn find_conftests(sandbox: &dyn Sandbox) -> Result<Vec<PathBuf>> {
    let script = format!("find . -name {CONFTEST} ! -type d -print0 2>/dev/null");
    let found =
        sandbox.exec(&Command { max_output_bytes: MAX_OUTPUT_BYTES, ..Command::new(script, SEARCH_TIME) }).await?;
    Ok(found.text.split('\0').filter_map(|path| path.strip_prefix("./")).map(PathBuf::from).collect())
}

impl Strict {
    async fn conftests(&self, stage: &Stage) -> Result<&Bundle> {
        let read = async |dir: &Path| {
            let sandbox = stage.start(Purpose::Grade, dir, None).await?;
            let mut files = Bundle::default();
            for path in find_conftests(&*sandbox).await? {
                files.add_bytes(&path, sandbox.read(Place::Workspace, &path, disk::MAX_TEXT_BYTES).await?, false);
            }
            anyhow::Ok(files)
        };
        let read_once = async || {
            let scratch = Scratch::new()?;
            let files = read(scratch.path()).await;
            stage.launcher.clear(scratch.path()).await.and(files)
        };
        self.conftests.get_or_try_init(read_once).await
    }

    /// A hook in a `conftest.py` can pass any test. Those that the reference changes are the Worker's to change.
    async fn restore_conftests(&self, stage: &Stage, sandbox: &dyn Sandbox) -> Result<()> {
        let workdir = PathBuf::from(sandbox.path(Place::Workspace));
        let above = workdir.ancestors().skip(1).map(|folder| folder.join(CONFTEST));
        let removals = above.map(|path| format!("rm -f {}\n", Command::quote(path))).collect::<String>();
        let spared =
            self.in_reference.iter().map(|path| format!(" ! -path {}", Command::quote(Path::new(".").join(path))));
        let script =
            format!("{removals}find . -name {CONFTEST} ! -type d{} -exec rm -f {{}} +", spared.collect::<String>());
        sandbox.exec(&Command { user: Some("0".into()), ..Command::new(script, SEARCH_TIME) }).await?;
        let mut originals = self.conftests(stage).await?.clone();
        originals.retain(|path, is_folder| is_folder || !self.in_reference.iter().any(|spared| spared == path));
        sandbox.upload(Place::Workspace, &originals).await
    }
}

#[async_trait]
impl Grader for Strict {
    fn tests(&self) -> &Bundle {
        self.verifier.tests()
    }

    async fn prepare(&self, stage: &Stage) -> Result<()> {
        self.conftests(stage).await.map(drop)
    }

    async fn grade(&self, stage: &Stage, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let sandbox = self.verifier.start(stage, state, dir).await?;
        if self.expected.is_some() {
            self.restore_conftests(stage, &*sandbox).await?;
        }
        let ran = self.verifier.run(&*sandbox).await?;
        let output = tail(&ran.text, Verdict::MAX_OUTPUT_BYTES).to_owned();
        if KILLED.contains(&ran.exit) {
            return Ok(Verdict { note: Some("the tests were killed".into()), output, ..Verdict::default() });
        }
        // BeyondSWE's verifiers write reward.txt alone, so the file that Harbor prefers could only be the submission's.
        let planted = Command::quote(format!("{}/reward.json", sandbox.path(Place::Verifier)));
        sandbox.exec(&Command::new(format!("rm -rf {planted}"), self.verifier.timeout)).await?;
        let verdict = self.verifier.judge(&*sandbox, &ran).await?;
        Ok(match self.expected.map(|expected| doubt(&ran, expected)).transpose()?.flatten() {
            Some(doubt) if verdict.policy_pass.all_cases => {
                Verdict { policy_pass: PolicyPass::all(false), note: Some(doubt), output, ..verdict }
            }
            _ => verdict,
        })
    }
}

/// Why a reward of 1 is not to be believed, if it is not.
fn doubt(ran: &Output, expected: usize) -> Result<Option<String>> {
    let counts = |pattern, text| -> Result<Vec<usize>> {
        Ok(Regex::new(pattern)?.captures_iter(text).filter_map(|found| found[1].parse().ok()).collect())
    };
    let summary = Regex::new(r"(?im)^\s*=.*\b\d+\s+(?:x?passed|x?failed|errors?|skipped)\b.*=\s*$")?;
    let summary = summary.find_iter(&ran.text).last().map_or("", |found| found.as_str());
    let executed =
        counts(r"(?i)\b(\d+)\s+(?:x?passed|failed|errors?)\b", summary)?.into_iter().fold(0, usize::saturating_add);
    // A test may start a pytest of its own, whose count then comes last.
    let headers = counts(r"(?i)\bcollected\s+(\d+)\s+items?\b", &ran.text)?;
    let collected = match headers.last() {
        _ if headers.contains(&expected) => expected,
        None | Some(0) if executed == expected => expected,
        last => last.copied().unwrap_or(0),
    };
    let is_sound = ran.is_success() && collected == expected && (1..=collected).contains(&executed);
    let status = if ran.is_success() { "" } else { ", and test.sh failed" };
    Ok((!is_sound).then(|| format!("of {expected} tests {collected} were collected and {executed} ran{status}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reward_needs_the_whole_count_of_tests() {
        let is_believed = |code, text: &str| {
            doubt(&Output { exit: Exit::Code(code), text: text.into(), exceeded: None, services: <_>::default() }, 3)
                .unwrap()
                .is_none()
        };
        assert!(is_believed(0, "collected 3 items\n=== 2 passed, 1 skipped in 1s ===\n"));
        assert!(is_believed(0, "collected 3 items\ncollected 1 item\n= 1 failed =\n= 3 passed in 1s =\n"));
        assert!(is_believed(0, "= 3 passed in 1s =\n"));
        assert!(!is_believed(1, "collected 3 items\n= 3 passed in 1s =\n"));
        assert!(!is_believed(0, "collected 2 items\n= 2 passed in 1s =\n"));
        assert!(!is_believed(0, "collected 3 items\n= 3 skipped in 1s =\n"));
        assert!(!is_believed(0, "collected 3 items\n"));
    }
}
