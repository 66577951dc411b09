//! The user's choices that apply to every sandbox, whatever its task.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Image, Spec};
use crate::net::OpenHost;

/// What a sandbox may see and reach of this machine.
#[derive(Clone, Default)]
pub struct HostAccess {
    /// Folders to mount read-only, from `--mount`.
    pub mounts: Vec<PathBuf>,
    /// Paths to hide even if they are inside a mounted folder.
    pub hidden: Vec<PathBuf>,
    /// For Docker, where a task has no image of its own.
    pub image: Option<String>,
    /// What the user lets every sandbox reach, whatever its network.
    pub open_hosts: Vec<OpenHost>,
}

impl HostAccess {
    /// The task's own image, or else the one from `--image`.
    pub(super) fn image_for(&self, spec: &Spec) -> Result<Image> {
        let default = || self.image.as_ref().map(Image::named);
        spec.container
            .image
            .clone()
            .or_else(default)
            .context("the task names no image for Docker; name one with --image")
    }
}
