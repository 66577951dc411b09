//! `--plan FILE`: our TOML, or one of the two JSON panel plans of LoopArena's authors.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::authors_plan::from_authors;
use super::options::Options;
use super::{Grants, draft};
use crate::model::{Approval, Provenance, Variables, variable_names};
use crate::protocol::message::Role;
use crate::protocol::sampling::Route;
use crate::util::disk;
use crate::util::text::shell_word;

const FORMAT: i64 = 1;

pub struct PlanFile {
    path: PathBuf,
    options: Options,
}

impl PlanFile {
    /// Paths in the file are relative to it.
    pub fn read(file: &Path) -> Result<Self> {
        let (text, path) = (disk::read_text(file)?, std::path::absolute(file)?);
        let read = if text.trim_start().starts_with('{') { from_authors } else { from_toml };
        let options = read(&text, path.parent().unwrap_or(&path));
        let options = options.with_context(|| format!("cannot read the plan {}", file.display()))?;
        Ok(Self { path: file.to_owned(), options })
    }

    pub fn grants(&self) -> Grants {
        Grants::of_options(&self.options).with(route_grants(&self.options))
    }

    pub fn approval(&self) -> Approval {
        // Its relative paths are already resolved, in a way that depends on how the file was named.
        let real = |paths: &[PathBuf]| paths.iter().map(|path| path.canonicalize().unwrap_or(path.clone())).collect();
        let options = Options { mounts: real(&self.options.mounts), ..self.options.clone() };
        Approval::of_file(&self.path, Grants::of_options(&options).with(route_grants(&options)).texts())
    }

    /// The flags, and for what they do not say, the file.
    pub fn under(&self, flags: &Options) -> Result<Options> {
        flags.clone().over(self.options.clone())
    }

    /// Naming a file does not show that the user wrote it. One that may be someone else's cannot redirect a key, and
    /// one that is known to be shared cannot widen a sandbox or run a command either.
    pub fn ensure_trusted(&self, flags: &Options) -> Result<()> {
        let options = self.under(flags)?;
        let wider = Grants::of_options(&options).without(&Grants::of_options(flags));
        let mut routes = route_grants(&options).without(&route_grants(flags));
        if !routes.is_empty() && !redirects_a_key(&options, flags)? {
            routes = Grants::default();
        }
        if (wider.is_empty() && routes.is_empty()) || self.approval().is_given() {
            return Ok(());
        }
        let needed = match Provenance::of(&self.path) {
            Provenance::Own => Grants::default(),
            Provenance::Unknown => routes,
            Provenance::Shared => routes.with(wider),
        };
        let asked: String = needed.lines().map(|line| format!("\n  {line}")).collect();
        ensure!(
            needed.is_empty(),
            "{} may have come from someone else, and it asks for:{asked}\n\
             If you want all that, give it as flags, or confirm it with: looparena trust {}",
            self.path.display(),
            shell_word(&self.path)
        );
        Ok(())
    }
}

fn route_grants(options: &Options) -> Grants {
    let mut grants = Grants::default();
    grants.add("--base-url", &options.base_url);
    grants.add("base_url_env", &options.base_url_env);
    grants.add("--api-key-env", &options.api_key_env);
    grants.add("--controller-base-url", &options.controller_base_url);
    grants.add("controller_base_url_env", &options.controller_base_url_env);
    grants.add("--controller-api-key-env", &options.controller_api_key_env);
    grants.add_secret_headers(&options.sampling().unwrap_or_default());
    grants
}

/// Whether a key that is set would go to an address that the file gives, or that was not set for it. Variables whose
/// names begin with the same word, such as `GATEWAY_KEY` and `GATEWAY_URL`, were set for each other.
fn redirects_a_key(options: &Options, flags: &Options) -> Result<bool> {
    let (plan, variables) = (draft(options)?, Variables::load()?);
    let mut real = plan.models().into_iter().filter(|(_, model)| !model.is_simulated());
    let named = flags.sampling()?;
    let reads_a_secret =
        |role: &Role| !plan.conditions.sampling[*role].secret_headers().eq(named[*role].secret_headers());
    Ok(Role::ALL.iter().any(reads_a_secret)
        || real.any(|(role, model)| {
            let route = &plan.execution.routes[role];
            let (address, key) = variable_names(model, route);
            let is_named = [&flags.base_url, &flags.controller_base_url].contains(&&route.base_url);
            let own_address = variable_names(model, &Route::default()).0;
            let address = if route.base_url.is_some() { own_address } else { address };
            let is_paired = address.split('_').next() == key.split('_').next();
            variables.get(&key).is_some() && !(is_paired && (route.base_url.is_none() || is_named))
        }))
}

fn from_toml(text: &str, folder: &Path) -> Result<Options> {
    let mut options: Options = toml::from_str(text)?;
    ensure!(options.format.is_none_or(|format| format == FORMAT), "its `format` is not {FORMAT}; upgrade looparena");
    let singles = [
        &mut options.output,
        &mut options.prices,
        &mut options.prompts,
        &mut options.manifest,
        &mut options.assets_root,
    ]
    .into_iter()
    .flatten();
    for path in options.tasks.iter_mut().chain(&mut options.mounts).chain(singles) {
        *path = resolve(path, folder);
    }
    Ok(options)
}

pub(super) fn resolve(path: &Path, folder: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}
