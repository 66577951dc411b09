//! What a command may write over: never a part of a panel, data that commands read, or a file that was not named.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// What a panel, a drive or a build of questions keeps in its folder.
const PANEL_PARTS: &str = "plan.json runs snapshots slurm looparena.log .locks .program-outputs drive.json branch.json inbox start build.json candidates authors.receipts";
const HEAD_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub enum OutputKind {
    Report,
    Plot,
    SitePage,
    Steps,
    Runs,
    Outcomes,
    ReleaseManifest,
    Trajectory,
    Patch,
    SuiteManifest,
    Answers,
    AnswerSummary,
    Receipts,
    Questions,
    QuestionManifest,
    Preferences,
}

impl OutputKind {
    /// Whether a file that begins so, less its white space, is an earlier output of this kind.
    fn begins(self, head: &str) -> bool {
        let (start, further) = match self {
            Self::Report => (r#"{"schema_version":"looparena.public_results_summary"#, r#""out_of_turns":"#),
            Self::Plot => (r#"<svgclass="looparena""#, ""),
            Self::SitePage => ("<!DOCTYPEhtml>", r#"<metaname="generator"content="looparenasite">"#),
            Self::Steps => (r#"{"run_id":"type"#, r#""step_number":"#),
            Self::Runs => (r#"{"id":"type"#, r#""repeat_id":"#),
            Self::Outcomes => (r#"{"case_id":"#, r#""policy_pass":"#),
            // A published release has its name and date between these two.
            Self::ReleaseManifest => (r#"{"schema_version":"looparena.public_results_manifest.v1","headline_"#, ""),
            Self::Trajectory => (r#"{"schema_version":"ATIF"#, r#""trajectory_id":"#),
            Self::Patch => ("diff--git", ""),
            Self::SuiteManifest => ("{", r#""kind":"looparena.suite_manifest""#),
            Self::Answers => (r#"{"id":"#, r#""response":"#),
            Self::AnswerSummary => ("{", r#""scored_items":"#),
            Self::Receipts => (r#"{"format":"#, ""),
            Self::Questions => (r#"{"id":"#, r#""input":"#),
            Self::QuestionManifest => (r#"{"format":"#, r#""continue_with":"#),
            Self::Preferences => (r#"{"id":"#, r#""prompt":"#),
        };
        head.starts_with(start) && head.contains(further)
    }

    /// Whether the file is an earlier output of this kind.
    pub fn is_kind_of(self, file: &Path) -> bool {
        head(file).is_ok_and(|head| self.begins(&head))
    }

    /// For a file that the user named. All results that commands read are JSON, so other JSON is never replaced.
    pub fn ensure_may_replace(self, file: &Path) -> Result<()> {
        self.ensure(file, |head| !head.starts_with(['{', '[']))
    }

    /// For a file whose name the command chose. It replaces only an earlier output of its kind.
    pub fn ensure_is_free(self, file: &Path) -> Result<()> {
        self.ensure(file, |_| false)
    }

    fn ensure(self, file: &Path, may_go: impl Fn(&str) -> bool) -> Result<()> {
        ensure_outside_panels(file)?;
        let shown = file.display();
        let Ok(found) = file.symlink_metadata() else { return Ok(()) };
        ensure!(found.is_file(), "{shown} is a link, a folder or a device, and is not replaced; name a plain file");
        let head = head(file).with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            found.len() == 0 || self.begins(&head) || (!head.is_empty() && may_go(&head)),
            "{shown} is already there, and is no earlier output of this command; remove it, or write elsewhere"
        );
        Ok(())
    }
}

fn head(file: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if file.is_file() {
        File::open(file)?.take(HEAD_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').split_whitespace().collect())
}

/// A new name of its own in a panel's folder is fine.
pub fn ensure_outside_panels(path: &Path) -> Result<()> {
    let is_part = |name: &str| PANEL_PARTS.split(' ').any(|part| part.eq_ignore_ascii_case(name));
    let is_plan = |head: String| head.contains(r#""format":"#) && head.contains(r#""conditions":{"#);
    let real = real_path(path)?;
    // `runs` is also where panels go by default, so only the folders of runs in it are a panel's.
    let is_beside_runs = |part: &Path| {
        let first = real.strip_prefix(part).ok().and_then(|rest| rest.iter().next()?.to_str());
        part.ends_with("runs") && first.is_some_and(|name| !["type2", "type3"].contains(&name.to_lowercase().as_str()))
    };
    let parts = real.ancestors().filter(|part| part.file_name().and_then(|it| it.to_str()).is_some_and(is_part));
    for part in parts.filter(|part| !is_beside_runs(part)) {
        if let Some(panel) = part.parent().filter(|folder| head(&folder.join("plan.json")).is_ok_and(is_plan)) {
            bail!("{} is a part of the panel in {}; write elsewhere", path.display(), panel.display());
        }
    }
    Ok(())
}

/// Where a path leads, whether or not all of it exists yet.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            name => real.push(name),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    Ok(real)
}
