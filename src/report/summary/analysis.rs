//! The choices that turn results into figures.

use super::split::SplitField;
use crate::plan::RaceTerms;
use crate::protocol::verdict::Scoring;

#[derive(clap::Args)]
pub struct Analysis {
    #[command(flatten)]
    pub scoring: Scoring,
    /// Also give the rates by `family`, `source` or a key of the tasks' metadata, or before and after a date, as
    /// KEY:2025-06-01; can be repeated
    #[arg(long, value_name = "FIELD")]
    pub by: Vec<SplitField>,
    /// The smallest gap that matters to you, in points, for the tasks needed to find it
    #[arg(long, value_name = "POINTS", default_value_t = RaceTerms::DEFAULT_MARGIN, value_parser = RaceTerms::parse_margin)]
    pub margin: f64,
}

impl Analysis {
    pub fn with(scoring: Scoring) -> Self {
        Self { scoring, by: Vec::new(), margin: RaceTerms::DEFAULT_MARGIN }
    }
}
