//! What looparena reads from an image's configuration.

use anyhow::{Context, Result, bail};
use bollard::models::ImageInspect;

pub struct ImageConfig {
    pub id: String,
    pub user: String,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
    pub search_path: Option<String>,
}

impl ImageConfig {
    pub fn of(image: ImageInspect) -> Result<Self> {
        let config = image.config.unwrap_or_default();
        if let Some(volume) = config.volumes.iter().flatten().next() {
            bail!("it declares VOLUME {volume}, which is not supported: the grader would not see what is put there");
        }
        Ok(Self {
            id: image.id.context("it has no id")?,
            user: config.user.unwrap_or_default(),
            workdir: config.working_dir.filter(|path| !path.trim_matches('/').is_empty()),
            search_path: config.env.iter().flatten().find_map(|pair| pair.strip_prefix("PATH=")).map(Into::into),
            entrypoint: config.entrypoint.unwrap_or_default(),
        })
    }
}

/// Whether `name` is a valid image reference. It becomes part of a request's URL, so nothing else may pass.
pub fn is_reference(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    name.chars().all(is_plain) && name.split('/').all(|part| part.contains(char::is_alphanumeric))
}
