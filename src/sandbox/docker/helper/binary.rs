//! Finds this binary with its loader and libraries, which together run in any image.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bollard::models::{Mount, MountType, MountVolumeOptions};

use super::protocol::{HELPER_ARGUMENT, HelperMode};
use crate::workspace::Bundle;

/// Set to `off`, it keeps the helper out of containers.
const DISABLE_VARIABLE: &str = "LOOPARENA_DOCKER_HELPER";
pub const VOLUME_LABEL: &str = "looparena.helper";
/// Under `/dev`, which no commit or search of the image's files includes.
pub const MOUNT_POINT: &str = "/dev/.looparena";
/// A link to a complete copy. Each process that finds none makes a copy of its own, so they need no lock.
pub const READY: &str = "/dev/.looparena/ready";
/// Unsets the image's values, which name libraries for the image's own C library.
pub const ENVIRONMENT: [&str; 2] = ["LD_PRELOAD=", "LD_AUDIT="];

const OWN_FILE: &str = "/proc/self/exe";
const PROGRAM: &str = "looparena";
const LOADER: &str = "loader";

pub struct HelperBinary {
    pub volume: String,
    /// `None` if the binary is static.
    loader: Option<PathBuf>,
}

impl HelperBinary {
    /// If the helper cannot run on an engine with this processor, the error says why.
    pub fn find(architecture: &str) -> Result<Self> {
        ensure!(std::env::var_os(DISABLE_VARIABLE).is_none_or(|value| value != "off"), "{DISABLE_VARIABLE} is off");
        ensure!(cfg!(target_os = "linux"), "this looparena is not built for Linux");
        let own = rustix::system::uname().machine().to_string_lossy().into_owned();
        ensure!(own == architecture, "this looparena is for {own}, and the engine's processor is {architecture}");
        let hash = blake3::Hasher::new().update_reader(File::open(OWN_FILE)?)?.finalize();
        let maps = fs::read_to_string("/proc/self/maps")?;
        let mut mapped = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        let is_loader = |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-"));
        let loader = mapped.find(is_loader).map(Path::to_owned);
        Ok(Self { volume: format!("looparena-helper-{}", &hash.to_hex()[..24]), loader })
    }

    /// The helper's volume, which the engine creates if it is missing.
    pub fn mount(&self) -> Mount {
        let labels = HashMap::from([(VOLUME_LABEL.to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(self.volume.clone()),
            target: Some(MOUNT_POINT.into()),
            read_only: Some(true),
            volume_options: Some(MountVolumeOptions { no_copy: Some(true), labels: Some(labels), ..<_>::default() }),
            ..<_>::default()
        }
    }

    pub fn command(&self, role: HelperMode, arguments: &[String]) -> Vec<String> {
        let loader = [format!("{READY}/{LOADER}"), "--library-path".into(), READY.into()];
        let program = [format!("{READY}/{PROGRAM}"), HELPER_ARGUMENT.into(), role.to_string()];
        loader.into_iter().filter(|_| self.loader.is_some()).chain(program).chain(arguments.iter().cloned()).collect()
    }

    /// The binary, its loader and its libraries, each under the name that the loader looks for.
    pub async fn files(&self) -> Result<Bundle> {
        let own_file = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        let mut sources = vec![(PROGRAM.to_owned(), own_file.clone())];
        if let Some(loader) = &self.loader {
            let listed = tokio::process::Command::new(loader).arg("--list").arg(own_file).output().await?;
            ensure!(listed.status.success(), "{} cannot list this binary's libraries", loader.display());
            let library = |line: &str| {
                let (name, rest) = line.trim().split_once(" => ")?;
                Some((name.rsplit('/').next()?.to_owned(), PathBuf::from(rest.rsplit_once(" (")?.0)))
            };
            sources.extend(String::from_utf8_lossy(&listed.stdout).lines().filter_map(library));
            sources.push((LOADER.into(), loader.clone()));
        }
        let mut files = Bundle::default();
        for (name, path) in sources {
            files.add_bytes(name, fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?, true);
        }
        Ok(files)
    }
}
