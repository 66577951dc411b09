//! Prepares the files of a container that has just started.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::helper::protocol::HelperRequest;
use super::helper::try_helper;
use super::image_notes::{HOSTS_FILE, merged_hosts};
use super::init::{BrokenFiles, is_caused_by_files};
use super::{DockerSandbox, ROOT, replace, transfer};
use crate::net::Forward;
use crate::sandbox::{Command, Place};
use crate::util::disk;
use crate::util::text::one_line;
use crate::workspace::{Owner, Patch, SnapshotId};

const REMOVE_EACH: &str = r#"while IFS= read -r -d '' path; do paths+=("$path"); done
for ((first = 0; first < ${#paths[@]}; first += 200)); do rm -f -- "${paths[@]:first:200}"; done"#;

impl DockerSandbox {
    pub(super) async fn resolve_user(&self) -> Result<Owner> {
        if self.user == ROOT {
            return Ok(Owner::ROOT);
        }
        let answer = self.call(&self.user, r#"printf %s "$UID:$GROUPS""#, &[], &[]).await?;
        let text = String::from_utf8_lossy(&answer.output);
        let parse = || {
            let (user, group) = text.split_once(':')?;
            Some(Owner { user: user.parse().ok()?, group: group.parse().ok()? })
        };
        if let Some(owner) = parse() {
            return Ok(owner);
        }
        let output_text = format!("{text} {}", answer.errors);
        let cause = format!("cannot run as `{}`: {}", self.user, one_line(&output_text, 300));
        // Root can run bash, so it is the modes of the files that keep this user from it.
        let is_files = is_caused_by_files(&output_text)
            || output_text.to_lowercase().contains("permission denied")
            || answer.code == 127;
        Err(if is_files { BrokenFiles(cause).into() } else { anyhow::anyhow!(cause) })
    }

    pub(super) async fn ensure_enterable(&self) -> Result<()> {
        if self.owner.user != 0 {
            let answer = self.call(&self.user, r#"cd -- "$1" || exit 64"#, &[&self.workdir], &[]).await?;
            ensure!(answer.code != 64, BrokenFiles(format!("`{}` cannot enter {}", self.user, self.workdir)));
        }
        Ok(())
    }

    pub(super) async fn write_hosts(&self, saved: Option<&[u8]>, forwards: &[Forward]) -> Result<()> {
        let given = self.init.read(&format!("show /proc/sys/kernel/hostname {HOSTS_FILE}")).await?;
        let (host_name, given) = given.split_once('\n').unwrap_or_default();
        let saved = saved.map(|bytes| String::from_utf8_lossy(bytes).replace('\0', ""));
        let merged = Command::quote(merged_hosts(saved.as_deref(), given, host_name, forwards));
        self.init.ask(&format!("printf %s {merged} >{HOSTS_FILE}")).await.map(drop)
    }

    /// `WORKDIR` makes a folder that only root can write to, whoever `USER` is. Git refuses a repository in another
    /// user's folder, unless the system's configuration names it.
    pub(super) async fn chown_workdir(&self) -> Result<()> {
        if self.owner.user == 0 {
            return Ok(());
        }
        self.invalidate_cache();
        let folder = Command::quote(&self.workdir);
        let given = self.init.ask(&format!("chown {} -- {folder}/.", self.owner)).await?;
        ensure!(given, "cannot give the workspace to {}", self.user);
        let real_path = format!("\"$(cd -P -- {folder} && pwd)\"");
        let with_git = format!("git config --system --add safe.directory {real_path}");
        let without_git = format!(r"printf '\n[safe]\n\tdirectory = %s\n' {real_path} >>/etc/gitconfig");
        self.init.ask(&format!("{with_git} || {without_git}")).await.map(drop)
    }

    /// Removes the dangling links that [`replace::unlink`] left. One that remains does no harm.
    pub(super) async fn remove_links(&self, paths: &[PathBuf]) -> Result<()> {
        let request = HelperRequest::Remove { paths: paths.iter().map(Into::into).collect() };
        if paths.is_empty() || try_helper(self.helper.as_deref(), &request).await? {
            return Ok(());
        }
        let names: Vec<u8> = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        self.call(ROOT, REMOVE_EACH, &[], &names).await.map(drop)
    }

    pub(super) async fn remove(&self, paths: &[PathBuf]) -> Result<()> {
        replace::unlink(&self.daemon.api, &self.id, paths).await?;
        self.remove_links(paths).await
    }

    /// Makes the workspace match a snapshot. It writes only what differs, so the rest keeps its owners and hard links.
    pub(super) async fn restore(&self, wanted: SnapshotId) -> Result<()> {
        let present = self.capture().await?;
        if present == wanted {
            return Ok(());
        }
        self.invalidate_cache();
        let store = self.launcher.store.clone();
        let owner = self.owner;
        let patch = disk::blocking(move || Patch::between(store, Some(present), wanted)).await?;
        let removals: Vec<_> = patch.removals().map(|path| Path::new(&self.workdir).join(path)).collect();
        self.remove(&removals).await?;
        let request = format!("chmod {:05o} -- {}/.", patch.root_mode(), Command::quote(&self.workdir));
        self.upload_with_holes(&self.workdir, move |tar| patch.append_to(tar, Path::new(""), owner)).await?;
        self.init.ask(&request).await.map(drop)
    }

    /// Recreates the log folders, so that nothing that a Worker left in the verifier's folder reaches a grader.
    pub(super) async fn reset_logs(&self) -> Result<()> {
        transfer::upload(&self.daemon.api, &self.id, "/", |tar| {
            for folder in ["logs", "logs/agent", "logs/artifacts"] {
                tar.folder(Path::new(folder), 0o777, Owner::ROOT)?;
            }
            tar.empty_folder(Path::new(super::fixed_path(Place::Verifier)), 0o777, Owner::ROOT)
        })
        .await
    }
}
