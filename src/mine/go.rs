//! Go modules. Their dependencies are downloaded, and compiled with the common part of the standard library.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::change::Changeset;
use super::language::{Language, ManifestAddition, Name, ProjectSetup, TestFramework, TestSettings, hash_of};
use super::paths::{has_extension, pattern};
use super::tree::{File, Mode, Tree};
use crate::task::toolchain::Tool;
use crate::workspace::Bundle;

/// Compiled for every project, so that a new import of one needs no new environment.
const COMMON_PACKAGES: &str = "testing testing/internal/testdeps testing/iotest testing/quick testing/fstest bufio \
    container/heap container/list context crypto/rand crypto/sha256 database/sql/driver embed encoding/base64 \
    encoding/binary encoding/csv encoding/hex encoding/json encoding/xml flag hash/fnv html io/ioutil log math/big \
    math/rand net net/url os/exec os/signal regexp text/tabwriter text/template";
/// Compiled if the project imports it.
const LARGE_PACKAGES: [&str; 3] = ["net/http", "net/http/httptest", "go/types"];
const MODULE_FILES: [&str; 4] = ["go.mod", "go.sum", "go.work", "go.work.sum"];

pub struct Go;

impl Language for Go {
    fn runner(&self) -> TestFramework {
        TestFramework::Go
    }

    fn test_command(&self, _arguments: &[String]) -> String {
        "go test ./...".into()
    }

    /// One, since `go.mod` pins every version.
    fn setups(&self, change: &Changeset, _has_own_setup: bool) -> Result<Vec<ProjectSetup>> {
        let is_vendored = change.end.has("vendor/modules.txt");
        let mut setup = ProjectSetup { tools: vec![Tool::Go], ..ProjectSetup::default() };
        // So that a requirement which is appended at grading gets its checksum.
        setup.arguments.extend((!is_vendored && !change.end.has("go.work")).then(|| "-mod=mod".into()));
        setup.arguments.push("./...".into());
        setup.recipe.add_text("language.sh", include_str!("scripts/go_install.sh"), false);

        let mut imports: BTreeSet<_> = COMMON_PACKAGES.split(' ').collect();
        let mut seen = Vec::new();
        for tree in [&change.end, &change.start] {
            let required = if is_vendored { Vec::new() } else { requirements(tree) };
            let is_required = |import: &str| required.iter().any(|(module, _)| Path::new(import).starts_with(module));
            imports.extend(imports_of(tree).filter(|import| LARGE_PACKAGES.contains(import) || is_required(import)));
            let mut files = Bundle::default();
            files.add_text("go.mod", "module project\n", false);
            if !required.is_empty() {
                files = tree.bundle_of(|path| MODULE_FILES.iter().any(|name| path.ends_with(name)));
            }
            let key = hash_of(&files, "")?;
            if !seen.contains(&key) {
                setup.recipe.overlay(format!("projects/{}", seen.len()), &files);
                seen.push(key);
            }
        }
        setup.recipe.add_text("imports", &Vec::from_iter(imports).join("\n"), false);
        Ok(vec![setup])
    }

    fn test_settings(&self, change: &Changeset) -> TestSettings {
        let addition = |(module, version): (&str, &str)| ManifestAddition {
            path: "go.mod".into(),
            unless: format!(r"\s{}\s", regex::escape(module)),
            text: format!("require {module} {version}\n"),
        };
        let added = new_requirements(change).filter(|_| !change.end.has("vendor/modules.txt"));
        TestSettings { manifest_additions: added.map(addition).collect(), ..TestSettings::default() }
    }

    fn manifest_needs(&self, change: &Changeset) -> Vec<String> {
        let is_direct = |(module, _): &(&str, &str)| change.code.iter().any(|edit| edit.new.contains(module));
        let direct = new_requirements(change).filter(is_direct);
        direct.map(|(module, version)| format!("go.mod: require {module} {version}")).collect()
    }

    fn definition<'a>(&self, line: &'a str, owner: Option<&'a str>) -> Option<Name<'a>> {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [r"^(?:func (?:\([^)]*\) )?|type |var |const )(\w+)", r"^(?:type .*\{|(?:const|var|type) \()$", r"^(\w+)"]
                .map(pattern)
        });
        let [declaration, block, member] = &*PATTERNS;
        let found = match owner {
            None => declaration.captures(line),
            Some(owner) => member.captures(line).filter(|_| block.is_match(owner)),
        };
        let name = found?.get(1)?.as_str();
        Some(Name { name, is_public: name.starts_with(char::is_uppercase) })
    }

    fn is_private(&self, _name: &str) -> bool {
        false
    }
}

/// Gives a tree from before Go had modules the one that the project has today, less its major version.
pub fn add_missing_module(tree: &mut Tree, todays_manifest: &str) {
    let module = todays_manifest.lines().find_map(|line| line.strip_prefix("module "));
    let Some(module) = module.map(|module| module.trim().trim_matches('"')).filter(|_| !tree.has("go.mod")) else {
        return;
    };
    let versioned = module.rsplit_once("/v").filter(|(_, major)| major.parse::<u32>().is_ok());
    let text = format!("module {}\n", versioned.map_or(module, |(name, _)| name));
    if tree.paths().any(|path| has_extension(path, "go")) {
        tree.files.insert("go.mod".into(), File { mode: Mode::Plain, bytes: text.as_bytes().into() });
    }
}

/// Each module and its version.
fn requirements(tree: &Tree) -> Vec<(&str, &str)> {
    static REQUIREMENT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^(?:require)?[ \t]+(\S+) (v\S+)[ \t]*(?://.*)?\r?$"));
    REQUIREMENT.captures_iter(tree.text("go.mod")).map(|found| found.extract().1.into()).collect()
}

fn new_requirements(change: &Changeset) -> impl Iterator<Item = (&str, &str)> {
    let old = requirements(&change.start);
    requirements(&change.end).into_iter().filter(move |new| !old.contains(new))
}

fn imports_of(tree: &Tree) -> impl Iterator<Item = &str> {
    let sources = tree.texts().filter(|(path, _)| has_extension(path, "go") && !path.starts_with("vendor"));
    let is_declaration = |line: &str| ["func ", "type ", "var ", "const "].iter().any(|word| line.starts_with(word));
    let heads = sources.flat_map(move |(_, text)| text.lines().take_while(move |line| !is_declaration(line)));
    let is_path = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/.-_~".contains(c));
    heads.filter(|line| line.starts_with(['i', '\t'])).filter_map(|line| line.split('"').nth(1)).filter(is_path)
}
