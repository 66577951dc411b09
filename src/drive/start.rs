//! Copies the repository as it stands, and makes a commit of the user's uncommitted work.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{history, secret_files};
use crate::journal::{Folder, Start};
use crate::util::disk;
use crate::util::git::{Git, is_beyond_a_link};
use crate::util::secrets::Secrets;
use crate::workspace::Bundle;

const UNTRACKED: [&str; 4] = ["ls-files", "-z", "--others", "--exclude-standard"];
const STAGED_AS_NEW: [&str; 7] =
    ["diff", "--cached", "-z", "--name-only", "--no-renames", "--diff-filter=A", "--ita-visible-in-index"];
/// The files that have a new name and, as they stand now, a committed content.
const ONLY_MOVED: [&str; 7] = ["diff", "-z", "--name-only", "--find-renames=100%", "--diff-filter=R", "HEAD", "--"];

/// The folder that holds a copy of the repository, from which the first sandbox is filled.
pub struct RepositoryCopy(PathBuf);

impl RepositoryCopy {
    pub fn of(folder: &Folder) -> Self {
        Self(folder.path().join("start"))
    }

    /// A `.git`, and the ignored files that the user named.
    fn extras(&self) -> PathBuf {
        self.0.join("extras")
    }

    /// The repository's own files. They are written after the extras, so a copied build folder never looks up to date.
    fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// The extras, and the files.
    pub fn bundles(&self) -> Result<(Bundle, Bundle)> {
        ensure!(self.files().is_dir(), "{} is gone; start the drive again", self.files().display());
        Ok((Bundle::of_folder(&self.extras())?, Bundle::of_folder(&self.files())?))
    }

    pub fn exists(&self) -> bool {
        self.extras().is_dir()
    }

    pub fn remove(&self) -> Result<()> {
        Ok(disk::remove(&self.0)?)
    }

    pub fn make(&self, git: &Git, copied: &[PathBuf], secrets: &Secrets) -> Result<Start> {
        fs::create_dir_all(self.extras())?;
        fs::create_dir_all(self.files())?;
        let mut listing = Listing::default();
        listing.add(git, Path::new(""))?;
        for path in &listing.files {
            copy_file(&git.root().join(path), &self.files().join(path))
                .with_context(|| format!("cannot copy {}", path.display()))?;
        }
        let mut named = Bundle::default();
        for path in copied {
            named.add(path, &git.root().join(path).canonicalize()?, None)?;
        }
        named.write_to(&self.extras())?;
        for path in listing.for_secrets.iter().filter(|path| !copied.iter().any(|copied| path.starts_with(copied))) {
            tracing::warn!(
                "{} may hold secrets and is in no commit, so it is treated as ignored; --copy brings it along",
                path.display()
            );
        }
        let head = git.commit_named("HEAD");
        let with_secrets = &self.find_secrets(git, head.is_some(), &listing, &named, secrets)? | &listing.for_secrets;
        let is_copied =
            |path: &PathBuf| listing.untracked.contains(path) && copied.iter().any(|copied| path.starts_with(copied));
        let private = &locally_changed_files(git)? | &with_secrets;
        let is_withheld = |path: &PathBuf| private.contains(path) || is_copied(path);
        let commit = self.commit(git, head.as_deref(), &listing, &is_withheld, &with_secrets);
        let commit = commit.context("cannot record the uncommitted work")?;
        tracing::debug!(files = listing.files.len(), head, uncommitted_work = commit, "copied the repository");
        let commit = commit
            .or(head.clone())
            .context("the repository has no commit; make a first one, as with `git commit --allow-empty -m Begin`")?;
        // With the user's uncommitted work in its head, the Worker's `git checkout` or `stash` cannot undo that.
        history::init(git, &commit, &self.extras(), &self.files()).context("cannot copy the repository's history")?;
        let is_environment =
            |path: &PathBuf| path.ends_with("node_modules") || git.root().join(path).join("pyvenv.cfg").exists();
        let ignored = git.paths(&[&UNTRACKED[..], &["--ignored", "--directory"]].concat())?;
        Ok(Start {
            commit,
            head,
            environments: ignored.into_iter().filter(is_environment).map(|path| path.components().collect()).collect(),
            writable_environments: Vec::new(),
            has_go_modules: listing.files.iter().any(|path| path.ends_with("go.mod")),
            has_crates: listing.files.iter().any(|path| path.ends_with("Cargo.toml")),
            nested: listing.nested,
            private,
        })
    }

    /// Masks the models' keys in the copy. Returns the files that held one, and the uncommitted files that hold a secret
    /// which the Worker is given anyway.
    fn find_secrets(
        &self,
        git: &Git,
        has_head: bool,
        listing: &Listing,
        named: &Bundle,
        secrets: &Secrets,
    ) -> Result<BTreeSet<PathBuf>> {
        let keys = secrets.keys_only();
        let is_uncommitted = |path: &Path| {
            let differs =
                || git.output(["diff", "--quiet", "HEAD", "--", &format!(":(literal){}", path.display())], &[]);
            anyhow::Ok(!has_head || listing.untracked.contains(path) || !differs()?.status.success())
        };
        let mut found = BTreeSet::new();
        let copies = listing.files.iter().map(|path| (self.files(), path.as_path()));
        for (root, path) in copies.chain(named.files().map(|path| (self.extras(), path))) {
            let file = root.join(path);
            if !secret_files::holds_any(&file, secrets)? {
                continue;
            }
            let shown = path.display();
            if secret_files::holds_any(&file, &keys)? {
                secret_files::mask(&file, &keys)?;
                tracing::warn!(
                    "{shown} holds a model's key, which is masked in the sandbox's copy, and never committed"
                );
            } else if is_uncommitted(path)? {
                tracing::warn!("{shown} holds a secret from your environment, so it is never committed");
            } else {
                continue;
            }
            found.insert(path.to_owned());
        }
        Ok(found)
    }

    /// Commits the uncommitted work through a copy of the index, which knows what is staged, sparse or assumed
    /// unchanged.
    fn commit(
        &self,
        git: &Git,
        head: Option<&str>,
        listing: &Listing,
        is_withheld: &dyn Fn(&PathBuf) -> bool,
        with_secrets: &BTreeSet<PathBuf>,
    ) -> Result<Option<String>> {
        let own = git.root().join(git.text(&["rev-parse", "--git-path", "index"])?);
        let index = self.0.join("index");
        if own.exists() {
            // Git trusts the time stamps of the files that are older than the index.
            let modified = own.metadata()?.modified()?;
            fs::copy(&own, &index)?;
            File::open(&index)?.set_modified(modified)?;
        }
        let own_files = listing.files.iter().filter(|path| !listing.nested.iter().any(|top| path.starts_with(top)));
        let (withheld, taken): (Vec<_>, Vec<_>) = own_files.partition(|path| is_withheld(path));
        let is_new = |path: &&PathBuf| listing.untracked.contains(*path);
        let entry = |prefix: &[u8], path: &Path| [prefix, path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        let spared = withheld.into_iter().chain(&listing.nested).filter(|path| !is_new(path));
        let spared: Vec<_> = spared.flat_map(|path| entry(b":(exclude,literal)", path)).collect();
        let added: Vec<_> = taken.into_iter().filter(is_new).flat_map(|path| entry(b"", path)).collect();
        // `add --all` refuses to pass over a file in an ignored folder, or to take one outside a sparse checkout's
        // cone.
        let git = git.with_index(&index);
        git.bytes(["add", "--update", "--pathspec-from-file=-", "--pathspec-file-nul"], &spared)?;
        git.bytes(["update-index", "--add", "--replace", "--remove", "-z", "--stdin"], &added)?;
        if !with_secrets.is_empty() {
            // The user may have staged them already.
            let unstaged: Vec<_> = with_secrets.iter().flat_map(|path| entry(b":(literal)", path)).collect();
            git.bytes(["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"], &unstaged)?;
        }
        git.commit(head, "Uncommitted work from before the drive\n")
    }
}

#[derive(Default)]
struct Listing {
    files: BTreeSet<PathBuf>,
    untracked: BTreeSet<PathBuf>,
    nested: Vec<PathBuf>,
    /// Files such as `.env` that are in no commit, and that no rule ignores. They are not among `files`.
    for_secrets: BTreeSet<PathBuf>,
}

impl Listing {
    fn add(&mut self, top: &Git, inside: &Path) -> Result<()> {
        let git = Git::at(&top.root().join(inside));
        // A file that cannot be read is named when it is copied.
        let is_for_secrets = |path: &PathBuf| secret_files::is_for_secrets(&git.root().join(path)).unwrap_or(false);
        let untracked = git.paths(&UNTRACKED)?;
        let mut staged = BTreeSet::from_iter(git.paths(&STAGED_AS_NEW)?);
        if !staged.is_empty() && git.commit_named("HEAD").is_some() {
            staged = &staged - &BTreeSet::from_iter(git.paths(&ONLY_MOVED)?);
        }
        let new = staged.into_iter().chain(untracked.clone());
        self.for_secrets.extend(new.filter(is_for_secrets).map(|path| inside.join(path)));
        self.untracked.extend(untracked.iter().map(|path| inside.join(path)));
        for path in git.paths(&["ls-files", "-z"])?.into_iter().chain(untracked) {
            let path: PathBuf = inside.join(path).components().collect();
            let source = top.root().join(&path);
            match source.symlink_metadata() {
                _ if is_beyond_a_link(top.root(), &path) || self.for_secrets.contains(&path) => {}
                Ok(found) if found.is_file() || found.is_symlink() => drop(self.files.insert(path)),
                Ok(_) if source.join(".git").exists() => {
                    self.add(top, &path)?;
                    self.nested.push(path);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn copy_file(source: &Path, target: &Path) -> std::io::Result<()> {
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    match source.read_link() {
        Ok(link) => std::os::unix::fs::symlink(link, target),
        Err(_) => fs::copy(source, target).map(drop),
    }
}

/// Files marked `skip-worktree` or `assume-unchanged` that the user has changed.
fn locally_changed_files(git: &Git) -> Result<BTreeSet<PathBuf>> {
    let tagged = git.paths(&["ls-files", "-z", "-v"])?;
    let marked = tagged.iter().filter_map(|line| line.to_str()?.split_once(' '));
    let marked =
        marked.filter(|(tag, path)| (*tag == "S" || *tag == tag.to_lowercase()) && git.root().join(path).is_file());
    let differs = |path: &&str| {
        git.text(&["hash-object", "--", path]).ok() != git.text(&["rev-parse", &format!(":0:{path}")]).ok()
    };
    Ok(marked.map(|(_, path)| path).filter(differs).map(PathBuf::from).collect())
}

/// No branch can finish such an operation for the user, and its conflict markers would be committed.
pub fn ensure_no_operation_in_progress(git: &Git) -> Result<()> {
    let has_file = |name| git.text(&["rev-parse", "--git-path", name]).map(|path| git.root().join(path).exists());
    let has_reference = |name| git.commit_named(name).is_some();
    let operation = match () {
        () if has_file("rebase-apply/applying")? => "am",
        () if has_file("rebase-merge")? || has_file("rebase-apply")? => "rebase",
        () if has_file("MERGE_HEAD")? => "merge",
        () if has_reference("REVERT_HEAD") => "revert",
        () if has_reference("CHERRY_PICK_HEAD") || has_file("sequencer")? => "cherry-pick",
        () => {
            let unmerged = git.paths(&["diff-files", "-z", "--name-only", "--diff-filter=U"])?;
            let Some(path) = unmerged.first() else { return Ok(()) };
            bail!("{} has a merge conflict; resolve it and `git add` it before a drive", path.display());
        }
    };
    bail!(
        "`git {operation}` is in progress in {}; finish it with --continue or --abort before a drive",
        git.root().display()
    )
}
