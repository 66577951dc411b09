//! The two sandboxes whose files are a folder of this machine: bubblewrap and the bare host.

pub mod bwrap;
mod channel;
mod files;
pub mod guest;
mod layout;
mod reaper;

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;

use self::channel::Channel;
use self::layout::Layout;
use super::command::{READ_AND_RUN, UNATTENDED};
use super::{Command, Denied, Engine, Launcher, Listed, Output, Place, Process, Purpose, Sandbox, Spec, Variables};
use crate::workspace::disk::{self, blocking};
use crate::workspace::{Bundle, Camera, Outside, SavedState, SnapshotId};

/// All of our environment that a command on the host gets: enough to find its toolchains.
const INHERITED_ON_HOST: [&str; 3] = ["PYENV_ROOT", "PYENV_VERSION", "RUSTUP_HOME"];

pub struct Local {
    setup: Setup,
    channel: Channel,
    workspace_camera: Arc<Mutex<Camera>>,
    outside_camera: Arc<Mutex<Camera>>,
}

struct Setup {
    launcher: Launcher,
    spec: Spec,
    layout: Layout,
}

impl Local {
    pub async fn create(launcher: &Launcher, spec: &Spec, dir: &Path, from: Option<&SavedState>) -> Result<Self> {
        let (layout, store, from) = (Layout::at(dir)?, launcher.store.clone(), from.cloned());
        let layout = blocking(move || layout.create(&store, from.as_ref()).map(|()| layout)).await?;
        Self::open(launcher, spec, layout).await
    }

    pub async fn adopt(launcher: &Launcher, spec: &Spec, dir: &Path) -> Result<Option<Self>> {
        let layout = Layout::at(dir)?;
        if layout.is_complete() { Self::open(launcher, spec, layout).await.map(Some) } else { Ok(None) }
    }

    async fn open(launcher: &Launcher, spec: &Spec, layout: Layout) -> Result<Self> {
        let camera = |root| Arc::new(Mutex::new(Camera::new(launcher.store.clone(), root)));
        let (workspace_camera, outside_camera) = (camera(layout.place(Place::Workspace)), camera(layout.outside()));
        let setup = Setup { launcher: launcher.clone(), spec: spec.clone(), layout };
        let channel = Channel::open(setup.program(&channel::own_binary()?)?, &setup.path(Place::Workspace)).await?;
        Ok(Self { setup, channel, workspace_camera, outside_camera })
    }
}

impl Setup {
    fn is_confined(&self) -> bool {
        matches!(self.launcher.engine, Engine::Bwrap)
    }

    fn path(&self, place: Place) -> String {
        match place {
            _ if !self.is_confined() => self.layout.place(place).display().to_string(),
            Place::Workspace => self.spec.workdir.clone(),
            Place::Solution => "/solution".into(),
            Place::Tests => "/tests".into(),
            Place::Verifier => "/logs/verifier".into(),
        }
    }

    fn variables(&self) -> Variables {
        let mounted = self.spec.mounts.iter().map(|mount| &mount.path).chain(&self.launcher.surroundings.mounts);
        let bins = mounted.map(|path| path.join("bin")).filter(|bin| bin.is_dir());
        let mut search_path: Vec<_> = bins.map(|bin| bin.display().to_string()).collect();
        let mut variables: Variables = UNATTENDED.map(|(name, value)| (name.into(), value.into())).into();
        let mut set = |name: &str, value: String| variables.insert(name.into(), value);
        // LANG has every process load twelve locale files, of which only this one differs from C. Tests may read LANG.
        set(if self.spec.purpose == Purpose::Work { "LC_CTYPE" } else { "LANG" }, "C.UTF-8".into());
        if self.is_confined() {
            search_path.push(bwrap::SEARCH_PATH.into());
            set("HOME", bwrap::HOME.into());
            set("USER", bwrap::USER.into());
            set("SHELL", "/bin/bash".into());
        } else {
            search_path.extend(std::env::var("PATH"));
            let outside = |name| self.layout.outside().join(name).display().to_string();
            set("HOME", outside("home"));
            set("TMPDIR", outside("tmp"));
            set("LOOPARENA_LOGS", outside("logs"));
            set("LOOPARENA_TESTS", self.path(Place::Tests));
            set("LOOPARENA_SOLUTION", self.path(Place::Solution));
            // Else git would find, and change, a repository that happens to hold the output folder.
            set("GIT_CEILING_DIRECTORIES", self.layout.root().display().to_string());
            for name in INHERITED_ON_HOST {
                std::env::var(name).map(|value| set(name, value)).ok();
            }
        }
        set("PATH", search_path.join(":"));
        variables.extend(self.spec.env.clone());
        variables
    }

    /// A command that starts `program` inside, with all three streams piped.
    fn program(&self, program: &str) -> Result<tokio::process::Command> {
        let mut command = if self.is_confined() {
            let mut command = bwrap::command(&self.spec, &self.layout, &self.launcher.surroundings)?;
            // Ctrl-C is for the harness, which then closes its sandboxes in good order.
            command.arg(program).process_group(0);
            command
        } else {
            tokio::process::Command::new(program)
        };
        command.env_clear().envs(self.variables());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

async fn snapshot_with(camera: &Arc<Mutex<Camera>>) -> Result<SnapshotId> {
    let camera = camera.clone();
    blocking(move || camera.lock().snapshot()).await
}

/// Kills a process group on drop.
struct Lifeline(tokio::process::Child);

impl Drop for Lifeline {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

#[async_trait]
impl Sandbox for Local {
    fn path(&self, place: Place) -> String {
        self.setup.path(place)
    }

    async fn exec(&self, command: &Command) -> Result<Output> {
        self.channel.exec(command).await
    }

    async fn spawn(&self, script: &str, env: &Variables) -> Result<Process> {
        let mut command = self.setup.program("bash")?;
        let prelude = channel::prelude(&self.path(Place::Workspace));
        command.args(["--norc", "-c", &format!("{prelude}{READ_AND_RUN}")]).envs(env).process_group(0);
        let mut child = command.spawn().context("cannot start a process in the sandbox")?;
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut input), Some(output), Some(errors)) = streams else { anyhow::bail!("no pipes") };
        input.write_all(format!("{script}\0").as_bytes()).await?;
        Ok(Process {
            input: Box::new(input),
            output: Box::new(output),
            errors: Box::new(errors),
            _lifeline: Box::new(Lifeline(child)),
        })
    }

    async fn read(&self, place: Place, path: &Path, max_bytes: u64) -> Result<Vec<u8>, Denied> {
        files::within(self.setup.layout.place(place), path, move |dir, path| files::read(dir, path, max_bytes)).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Denied> {
        let workspace = self.setup.layout.place(Place::Workspace);
        files::within(workspace, path, move |dir, path| files::write(dir, path, &bytes)).await
    }

    async fn list(&self, path: &Path) -> Result<Vec<Listed>, Denied> {
        files::within(self.setup.layout.place(Place::Workspace), path, files::list).await
    }

    async fn upload(&self, place: Place, bundle: &Bundle) -> Result<()> {
        let (layout, bundle) = (self.setup.layout.clone(), bundle.clone());
        blocking(move || {
            if place != Place::Workspace {
                layout.empty(place)?;
            }
            disk::open_to_owner(&layout.place(place))?;
            bundle.write_to(&layout.place(place))
        })
        .await
    }

    async fn snapshot(&self) -> Result<SnapshotId> {
        snapshot_with(&self.workspace_camera).await
    }

    async fn save_outside(&self) -> Result<Outside> {
        snapshot_with(&self.outside_camera).await.map(Outside::Folders)
    }

    async fn suspend(&self) -> Result<()> {
        self.channel.close().await
    }

    async fn discard(&self) -> Result<()> {
        self.channel.close().await?;
        self.setup.layout.mark_incomplete()?;
        self.setup.launcher.clear(self.setup.layout.root()).await
    }
}
