//! `looparena doctor`

use std::sync::Arc;

use anyhow::Result;

use super::status::{Status, print, say, until_interrupted};
use crate::protocol::setting::SandboxKind;
use crate::sandbox::{Engine, Launcher, Spec, Surroundings, conformance};
use crate::workspace::Store;
use crate::workspace::disk::Scratch;

const DEFAULT_IMAGE: &str = "debian:stable-slim";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  looparena doctor --sandbox bwrap\n  looparena doctor --sandbox docker --image python:3.12-slim"
)]
pub struct Args {
    /// Test only this sandbox, and fail if it is missing
    #[arg(long, value_enum, ignore_case = true)]
    sandbox: Option<SandboxKind>,
    /// The image to test Docker with [default with --sandbox docker: debian:stable-slim]
    #[arg(long)]
    image: Option<String>,
}

pub async fn execute(args: Args) -> Result<Status> {
    until_interrupted(examine(args)).await
}

async fn examine(args: Args) -> Result<Status> {
    let mut is_sound = true;
    let image = args.image.or_else(|| args.sandbox.map(|_| DEFAULT_IMAGE.into()));
    let kinds = <SandboxKind as clap::ValueEnum>::value_variants().iter();
    for &kind in kinds.filter(|kind| args.sandbox.is_none_or(|wanted| wanted == **kind)) {
        print(&format!("sandbox {kind}\n"))?;
        match Engine::find(kind).await {
            Ok(Engine::Docker(_)) if image.is_none() => print("  found    test it with --sandbox docker\n")?,
            Ok(engine) => is_sound &= try_sandbox(engine, image.clone()).await?,
            Err(error) => {
                print(&format!("  missing  {error:#}\n"))?;
                is_sound &= args.sandbox.is_none();
            }
        }
        if kind == SandboxKind::Host {
            print("  note     it hides nothing: a command can read and change all that you can\n")?;
        }
    }
    Ok(if is_sound { Status::Done } else { Status::Failed })
}

async fn try_sandbox(engine: Engine, image: Option<String>) -> Result<bool> {
    let scratch = Scratch::new()?;
    let surroundings = Arc::new(Surroundings { image, ..<_>::default() });
    let launcher = Launcher { engine, store: Store::open(&scratch.path().join("store"))?, surroundings };
    let spec = Spec { workdir: "/workspace".into(), ..Spec::default() };
    launcher.prepare(&spec, &say).await?;
    let results = conformance::run(&launcher, &spec, &scratch.path().join("trial")).await;
    for (name, result) in &results {
        print(&match result {
            Ok(()) => format!("  ok       {name}\n"),
            Err(error) => format!("  FAILED   {name}: {error:#}\n"),
        })?;
    }
    Ok(results.iter().all(|(_, result)| result.is_ok()))
}
