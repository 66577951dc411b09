//! Cargo projects. Their dependencies are vendored and compiled beside a copy of the manifests with empty sources.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;
use toml::{Table, Value};

use super::change::Changeset;
use super::language::{
    Language, ManifestAddition, Name, ProjectSetup, Resolver, TestFramework, TestSettings, entries, hash_of, items,
    lookup,
};
use super::paths::pattern;
use super::tree::Tree;
use crate::sandbox::Command;
use crate::task::toolchain::Tool;
use crate::workspace::Bundle;

const INSTALL: &str = concat!(include_str!("scripts/cargo_sources.sh"), include_str!("scripts/cargo_install.sh"));
const RESOLVE: &str = concat!(include_str!("scripts/cargo_sources.sh"), include_str!("scripts/cargo_resolve.sh"));
const MANIFEST: &str = "Cargo.toml";
const LOCK: &str = "Cargo.lock";
/// The keys of a manifest, and of its package, that bear on how dependencies are chosen and built.
const KEPT_KEYS: &str = "package workspace dependencies dev-dependencies dev_dependencies build-dependencies \
    build_dependencies target features patch replace profile cargo-features";
/// With no `rust-version`, versions are chosen for this machine's compiler, as the project's own CI would choose them.
const KEPT_PACKAGE_KEYS: [&str; 5] = ["name", "version", "edition", "resolver", "workspace"];

pub struct Cargo;

impl Language for Cargo {
    fn runner(&self) -> TestFramework {
        TestFramework::Cargo
    }

    fn test_command(&self, arguments: &[String]) -> String {
        format!("cargo test {}", arguments.join(" "))
    }

    /// All features; the default ones; those with the versions of the commit's time.
    fn setups(&self, change: &Changeset, _has_own_setup: bool) -> Result<Vec<ProjectSetup>> {
        let root = change.end.text(MANIFEST);
        let is_member = root.replace(' ', "").contains("workspace=true") && !root.contains("[workspace");
        ensure!(!is_member, "it is a member of a Cargo workspace; name the workspace's folder as the repository");
        let has_features = manifests(&change.end).any(|path| change.end.toml(path).contains_key("features"));
        let mut setups = Vec::new();
        if has_features {
            setups.push(setup(change, &["--workspace", "--all-features"], "")?);
        }
        setups.push(setup(change, &["--workspace"], "")?);
        if !change.end.has(LOCK) {
            setups.push(setup(change, &["--workspace"], &change.commit.date.to_string())?);
        }
        Ok(setups)
    }

    fn test_settings(&self, change: &Changeset) -> TestSettings {
        let mut manifest_additions = Vec::new();
        for path in change.paths.iter().filter(|path| path.ends_with(MANIFEST)) {
            let [old, new] = [&change.start, &change.end].map(|tree| tree.toml(path));
            let mut add = |unless: String, key: &str, value: Value| {
                let text = Table::from_iter([(key.to_owned(), value)]).to_string();
                manifest_additions.push(ManifestAddition { path: path.to_string_lossy().into(), unless, text });
            };
            for (name, spec) in entries(new.get("dev-dependencies")) {
                if old.get("dev-dependencies").and_then(|old| old.get(name)).is_none() {
                    let with_version = || Table::from_iter([("version".to_owned(), spec.clone())]).into();
                    let spec = if spec.is_table() { spec.clone() } else { with_version() };
                    let unless = format!(
                        r#"(?m)^[ \t]*\[ *dev-dependencies( *\].*(\n(?![ \t]*\[).*)*?\n[ \t]*"?{0}"?\s*[=.]|\."?{0}"? *\])"#,
                        regex::escape(name)
                    );
                    add(unless, "dev-dependencies", Table::from_iter([(name.clone(), spec)]).into());
                }
            }
            for target in items(new.get("test")).filter(|target| items(old.get("test")).all(|old| old != *target)) {
                let name = regex::escape(target.get("name").and_then(Value::as_str).unwrap_or_default());
                add(format!(r#"\[\[test\]\][^\[]*name\s*=\s*"{name}""#), "test", vec![target.clone()].into());
            }
        }
        TestSettings { manifest_additions, ..TestSettings::default() }
    }

    fn manifest_needs(&self, change: &Changeset) -> Vec<String> {
        let mut needs = Vec::new();
        for path in change.paths.iter().filter(|path| path.ends_with(MANIFEST)) {
            let [old, new] = [&change.start, &change.end].map(|tree| tree.toml(path));
            for section in
                ["dependencies", "build-dependencies", "dev-dependencies", "workspace.dependencies", "features"]
            {
                for (name, spec) in entries(lookup(&new, section)) {
                    let before = lookup(&old, section).and_then(|old| old.get(name));
                    let is_added_at_grading = section == "dev-dependencies" && before.is_none();
                    let is_own_version = before.is_some() && spec.get("path").is_some();
                    if before != Some(spec) && !is_added_at_grading && !is_own_version {
                        needs.push(format!("{}, [{section}]: {name} = {spec}", path.display()));
                    }
                }
            }
        }
        needs
    }

    fn definition<'a>(&self, line: &'a str, owner: Option<&'a str>) -> Option<Name<'a>> {
        static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
            let visibility = r"^(?:pub(?:\([^)]*\))? )?";
            let keyword = r#"(?:(?:const|async|unsafe|extern "\w+") )*(fn|struct|enum|union|trait|type|const|static|mod|macro_rules!)"#;
            [
                pattern(&format!(r"{visibility}{keyword} (?:mut )?(\w+)")),
                pattern(r"^(?:unsafe )?impl\b.* for (?:&(?:'\w+ )?(?:mut )?)?(?:\w+::)*(\w+)"),
                pattern(&format!(r"{visibility}(\w+): ")),
                pattern(r"^([A-Z]\w*)\b"),
            ]
        });
        let [item, implementation, field, variant] = &*PATTERNS;
        let group = |pattern: &Regex, text: &'a str, index| Some(pattern.captures(text)?.get(index)?.as_str());
        let is_public = line.starts_with("pub ");
        match owner.map(|owner| (owner, group(item, owner, 1))) {
            Some((_, Some("struct" | "union"))) => Some(Name { name: group(field, line, 1)?, is_public }),
            Some((owner, Some("enum"))) => {
                Some(Name { name: group(variant, line, 1)?, is_public: owner.starts_with("pub ") })
            }
            Some((owner, Some("trait"))) => {
                Some(Name { name: group(item, line, 2)?, is_public: owner.starts_with("pub ") })
            }
            Some((owner, _)) if implementation.is_match(owner) => None,
            Some((owner, kind)) if kind != Some("mod") && !owner.starts_with("impl") => None,
            _ => match group(implementation, line, 1) {
                Some(name) => Some(Name { name, is_public: true }),
                None => Some(Name { name: group(item, line, 2)?, is_public: is_public || line.starts_with("macro") }),
            },
        }
    }

    fn is_private(&self, _name: &str) -> bool {
        false
    }
}

fn manifests(tree: &Tree) -> impl Iterator<Item = &Path> {
    tree.paths().filter(|path| path.ends_with(MANIFEST) && !path.starts_with("vendor"))
}

/// Both sides are set up, since the Worker builds the start and may need what the change adds.
fn setup(change: &Changeset, arguments: &[&str], as_of: &str) -> Result<ProjectSetup> {
    let mut setup = ProjectSetup {
        tools: vec![Tool::Cargo],
        arguments: arguments.iter().map(ToString::to_string).collect(),
        ..ProjectSetup::default()
    };
    setup.recipe.add_text("language.sh", INSTALL, false);
    setup.recipe.add_text("arguments", &format!("{}\n", arguments.join(" ")), false);
    let mut seen = Vec::new();
    for tree in [&change.end, &change.start].into_iter().filter(|tree| tree.has(MANIFEST)) {
        let (skeleton, names) = skeleton(tree);
        let key = hash_of(&skeleton, as_of)?;
        if seen.contains(&key) {
            continue;
        }
        let folder = PathBuf::from(format!("projects/{}", seen.len()));
        seen.push(key);
        setup.recipe.overlay(&folder, &skeleton);
        if !tree.has(LOCK) {
            let names = Command::quote(Vec::from_iter(names).join(" "));
            let script = format!("AS_OF={as_of} OWN_NAMES={names}\n{RESOLVE}");
            let files = Bundle::default();
            setup.resolvers.push(Resolver { key, workspace: skeleton, files, script, outputs: &[LOCK], folder });
        }
    }
    Ok(setup)
}

/// The project with none of its code, and with nothing that a release changes. Also the names of its packages.
fn skeleton(tree: &Tree) -> (Bundle, BTreeSet<String>) {
    let mut skeleton = Bundle::default();
    let mut names = BTreeSet::new();
    for path in manifests(tree) {
        let mut manifest = tree.toml(path);
        let is_macro = ["lib.proc-macro", "lib.proc_macro"].iter().any(|key| lookup(&manifest, key).is_some());
        manifest.retain(|key, _| KEPT_KEYS.split(' ').any(|kept| kept == key));
        manifest.iter_mut().for_each(|(_, value)| drop_versions_of_paths(value));
        if let Some(workspace) = manifest.get_mut("workspace").and_then(Value::as_table_mut) {
            workspace.retain(|key, _| key != "metadata" && key != "lints");
            workspace.get_mut("package").into_iter().for_each(reduce_package);
        }
        if let Some(package) = manifest.get_mut("package") {
            reduce_package(package);
            names.extend(package.get("name").and_then(Value::as_str).map(str::to_owned));
            manifest.insert("lib".into(), Table::from_iter([("proc-macro".into(), is_macro.into())]).into());
            skeleton.add_text(path.with_file_name("src/lib.rs"), "", false);
            if manifest.contains_key("build-dependencies") {
                skeleton.add_text(path.with_file_name("build.rs"), "fn main() {}\n", false);
            }
        }
        skeleton.add_text(path, &manifest.to_string(), false);
    }
    if tree.has(LOCK) {
        let mut lock = tree.toml(LOCK);
        if let Some(packages) = lock.get_mut("package").and_then(Value::as_array_mut) {
            packages.retain(|package| package.get("source").is_some());
        }
        skeleton.add_text(LOCK, &lock.to_string(), false);
    }
    (skeleton, names)
}

/// The version becomes the last that is compatible with it, which a `[patch]` still matches.
fn reduce_package(package: &mut Value) {
    let Some(package) = package.as_table_mut() else { return };
    package.retain(|key, _| KEPT_PACKAGE_KEYS.contains(&key));
    if let Some(Value::String(version)) = package.get_mut("version") {
        *version = match version.split('.').collect::<Vec<_>>()[..] {
            ["0", minor, ..] => format!("0.{minor}.9999"),
            [major, ..] => format!("{major}.9999.0"),
            [] => return,
        };
    }
}

fn drop_versions_of_paths(value: &mut Value) {
    if let Some(table) = value.as_table_mut() {
        if table.get("path").is_some_and(Value::is_str) {
            table.remove("version");
        }
        table.iter_mut().for_each(|(_, inner)| drop_versions_of_paths(inner));
    }
}
