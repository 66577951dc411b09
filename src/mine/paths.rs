//! Tells tests from code by their paths. The grader is given the public patterns, so they suit Python's `re` too.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

pub const TEST_PATHS: &str = concat!(
    r"(^|/)(tests?|testdata|test[-_]data|_tests?|__tests__|__snapshots__|unit_?tests)/|^(spec|testing|t)/",
    r"|(^|/)(conftest\.py|tests?\.(py|rs|[cm]?js|ts)|test_[^/]*\.(py|rb|c|cc|cpp|sh|lua)|run[-_]?tests?(\.[a-z]+)?)$",
    r"|(_test\.go|_tests?\.(py|rs|rb|c|cc|cpp|sh|exs|dart|[jt]s)|_spec\.rb|\.(test|spec)\.[cm]?[jt]sx?|\.bats)$",
    r"|(^|/)(test_?(utils?|helpers?|support))(/|\.py$)",
    r"|(^|/)(jest\.config|vitest\.config|\.mocharc|phpunit)\.[a-z.]+$",
);

/// Files that are tests even in a folder of the product's.
pub const TEST_NAMES: &str = r"(^|/)(conftest\.py|test_[^/]*\.py)$|_test\.(py|go)$";

/// Folders of other people's code, of build output and of tools. It is tried on a folder's path with a final slash.
pub const FOREIGN_FOLDERS: &str = r"(^|/)(node_modules|site-packages|\.[^/]+)/$|^(target|vendor|venv)/$";

const PROSE: &str = concat!(
    r"(?i)\.(md|rst|adoc)$|^(docs?|examples?|benches|benchmarks?|changelog\.d|news|newsfragments)/",
    r"|(^|/)(readme|changes|changelog|history|news|authors|contributors|licen[cs]e|notice)(\.txt)?$|(^|/)\.[^/]*$",
);

const MANIFESTS: &str = concat!(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|tox\.ini|pytest\.(ini|toml)|MANIFEST\.in|Pipfile|[^/]*\.lock",
    r"|[^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]*|Cargo\.toml|go\.(mod|sum|work|work\.sum)",
    r"|package(-lock)?\.json|pnpm-(lock|workspace)\.yaml|pom\.xml|[^/]*\.gradle(\.kts)?|Gemfile|[^/]*\.gemspec",
    r"|composer\.json|[^/]*\.csproj|mix\.exs)$",
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Test,
    Code,
    /// It says what the project depends on.
    Manifest,
    /// Prose, settings of tools, and other people's code.
    Other,
}

/// For the patterns that are written in this part, each of which some test uses.
#[expect(clippy::expect_used)]
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub fn is_foreign(path: &Path) -> bool {
    static FOREIGN: LazyLock<Regex> = LazyLock::new(|| pattern(FOREIGN_FOLDERS));
    let path = path.to_string_lossy();
    path.match_indices('/').any(|(end, _)| FOREIGN.is_match(&path[..=end]))
}

pub fn kind_of(path: &Path) -> Kind {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| [TEST_PATHS, MANIFESTS, PROSE].map(pattern));
    let [test, manifest, prose] = &*PATTERNS;
    let text = path.to_string_lossy();
    if is_foreign(path) {
        Kind::Other
    } else if test.is_match(&text) {
        Kind::Test
    } else if manifest.is_match(&text) {
        Kind::Manifest
    } else if prose.is_match(&text) {
        Kind::Other
    } else {
        Kind::Code
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}
