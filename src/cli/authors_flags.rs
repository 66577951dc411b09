//! The flags of the authors' `type2-run` and `type3-run` that are more than another name for one of ours.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::panel::Options;
use crate::protocol::names::Policy;

#[derive(clap::Args)]
#[command(next_help_heading = "The authors' spellings (also --worker-model, --controller-model, --out-dir)")]
pub struct AuthorsFlags {
    /// A TASK
    #[arg(long, value_name = "DIR")]
    case_dir: Vec<PathBuf>,
    /// no-control is --controller none, whatever Controller is named
    #[arg(long, value_enum, ignore_case = true)]
    arm: Option<Arm>,
    /// non-adaptive-fixed is --controller fixed, whatever Controller is named
    #[arg(long, value_enum, value_name = "PROVIDER", ignore_case = true)]
    controller_provider: Option<Provider>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Arm {
    Controlled,
    NoControl,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Provider {
    Model,
    NonAdaptiveFixed,
}

impl AuthorsFlags {
    /// The authors' scripts name a Controller in every arm, and the arm decides whether it is used.
    pub fn apply(self, mut options: Options) -> Result<Options> {
        options.tasks.extend(self.case_dir);
        match (self.arm, self.controller_provider) {
            (None, None) => {}
            (Some(Arm::NoControl), _) => options.controllers = vec![Policy::None],
            (_, Some(Provider::NonAdaptiveFixed)) => options.controllers = vec![Policy::Fixed],
            _ if options.controllers.is_empty() => bail!("name the Controller with --controller-model"),
            _ => ensure!(
                !options.controllers.contains(&Policy::None),
                "the controlled arm cannot have the Controller none"
            ),
        }
        Ok(options)
    }
}
