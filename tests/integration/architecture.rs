//! Checks the structure that docs/architecture.md describes, by reading the source as text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::support::files_under;

/// The segments of a path such as `sandbox::docker::start`.
type RustPath = Vec<String>;

struct SourceFile {
    /// Relative to `src`.
    name: String,
    module: RustPath,
    /// Without comment lines and the test module.
    code: String,
}

impl SourceFile {
    fn part(&self) -> &str {
        &self.module[0]
    }
}

/// The rows of the table in docs/architecture.md, from the top.
fn rows() -> Vec<Vec<&'static str>> {
    let table = include_str!("../../docs/architecture.md").lines().filter_map(|line| line.strip_prefix("| `"));
    table.flat_map(|row| row.split('|').next()).map(|parts| parts.split('`').step_by(2).collect()).collect()
}

/// Every file that belongs to a part, which is a folder of `src`.
fn source_files() -> Vec<SourceFile> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for path in files_under(&source) {
        let name = path.strip_prefix(&source).unwrap().display().to_string();
        if name.ends_with(".rs") && name.contains('/') {
            files.push(source_file(&name, &std::fs::read_to_string(path).unwrap()));
        }
    }
    assert!(files.len() > 100);
    files
}

fn source_file(name: &str, text: &str) -> SourceFile {
    let module = name.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(String::from).collect();
    let lines = text.split("#[cfg(test)]\nmod tests {").take(1).flat_map(str::lines);
    let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
    SourceFile { name: name.into(), module, code: code.join("\n") }
}

/// Each line of code, with its part and its file.
fn lines() -> Vec<(String, String, String)> {
    let mut lines = Vec::new();
    for file in source_files() {
        lines.extend(file.code.lines().map(|line| (file.part().to_owned(), file.name.clone(), line.to_owned())));
    }
    lines
}

/// What one file names in other modules.
#[derive(Default)]
struct Imports {
    /// The path behind each name that a `use` brings into scope.
    bindings: BTreeMap<String, RustPath>,
    /// The paths in private `use` declarations and in the code. A re-export is no use of the item.
    used: Vec<RustPath>,
}

struct ImportGraph(BTreeMap<RustPath, Imports>);

fn segments(path: &str) -> RustPath {
    path.split("::").map(|segment| segment.trim().to_owned()).collect()
}

impl ImportGraph {
    fn of(files: &[SourceFile]) -> Self {
        let declaration = Regex::new(r"(?m)^\s*(pub(?:\(\w+\))? )?use ([^;]+);").unwrap();
        let innermost_group = Regex::new(r"([\w:]+)::\{([^{}]*)\}").unwrap();
        let inline_path = Regex::new(r"\w+(?:::\w+)+").unwrap();
        let mut modules = BTreeMap::new();
        for file in files {
            let mut imports = Imports::default();
            for found in declaration.captures_iter(&file.code) {
                // `a::{b, c}` becomes `a::b,a::c`.
                let mut paths = found[2].to_owned();
                while let Some(group) = innermost_group.captures(&paths) {
                    let items = group[2].split(',').map(str::trim).filter(|item| !item.is_empty());
                    let expanded: Vec<_> = items.map(|item| format!("{}::{item}", &group[1])).collect();
                    paths = paths.replacen(&group[0], &expanded.join(","), 1);
                }
                for item in paths.split(',') {
                    let (path, alias) = item.split_once(" as ").map_or((item, None), |(path, name)| (path, Some(name)));
                    let path = segments(path.trim_end_matches("::self"));
                    imports.used.extend(found.get(1).is_none().then(|| path.clone()));
                    imports.bindings.insert(alias.unwrap_or(path.last().unwrap()).to_owned(), path);
                }
            }
            let rest = declaration.replace_all(&file.code, "");
            imports.used.extend(inline_path.find_iter(&rest).map(|path| segments(path.as_str())));
            modules.insert(file.module.clone(), imports);
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `module`, through any re-exports.
    fn resolve(&self, module: &[String], path: &[String]) -> RustPath {
        let Some((first, rest)) = path.split_first() else { return module.to_vec() };
        let child = [module, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(module, rest),
            "super" => self.resolve(&module[..module.len().saturating_sub(1)], rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.0.get(module).and_then(|imports| imports.bindings.get(first)) {
                Some(target) if target[0] != *first => self.resolve(module, &[target, rest].concat()),
                _ => module.to_vec(),
            },
        }
    }

    /// The files of its own part that `module` uses, except the modules that enclose it.
    fn dependencies(&self, module: &RustPath) -> BTreeSet<RustPath> {
        let used = self.0[module].used.iter().map(|path| self.resolve(module, path));
        used.filter(|other| other.first() == module.first() && !module.starts_with(other)).collect()
    }

    /// The shortest cycle through each file that is on one, each cycle once.
    fn cycles(&self) -> BTreeSet<String> {
        let edges: BTreeMap<_, _> = self.0.keys().map(|module| (module, self.dependencies(module))).collect();
        let mut cycles = BTreeSet::new();
        for start in self.0.keys() {
            let mut seen = BTreeSet::new();
            let mut routes = std::collections::VecDeque::from([vec![start]]);
            while let Some(mut route) = routes.pop_front() {
                let next = &edges[route[route.len() - 1]];
                if next.contains(start) {
                    let least = (0..route.len()).min_by_key(|index| route[*index]).unwrap();
                    route.rotate_left(least);
                    route.push(route[0]);
                    cycles.insert(route.iter().map(|module| module.join("/")).collect::<Vec<_>>().join(" -> "));
                    break;
                }
                let unseen = next.iter().filter(|module| seen.insert(*module));
                routes.extend(unseen.map(|module| [&route[..], &[module]].concat()));
            }
        }
        cycles
    }
}

#[test]
fn a_part_uses_only_the_rows_below_it() {
    let rows = rows();
    let row_of =
        |part: &str| rows.iter().position(|row| row.contains(&part)).unwrap_or_else(|| panic!("{part} has no row"));
    let reference = Regex::new(r"\bcrate::(?:(\w+)|\{([\w, ]+)\}|(\{))").unwrap();
    for (part, file, line) in lines() {
        for found in reference.captures_iter(&line) {
            let used = found.get(1).or(found.get(2)).unwrap_or_else(|| panic!("{file}: name one part in each `use`"));
            for used in used.as_str().split(", ").filter(|used| *used != part) {
                assert!(row_of(used) > row_of(&part), "{file} uses {used}");
                assert!(part != "report" || !["model", "sandbox"].contains(&used), "{file} uses {used}");
            }
        }
        let climbs = line.matches("super::").count();
        assert!(
            !line.contains(&"super::".repeat(file.matches('/').count() + 1)) || climbs == 0,
            "{file} climbs out of its part"
        );
    }
}

#[test]
fn the_rules_and_the_arithmetic_do_no_input_or_output() {
    for (_, file, line) in lines().iter().filter(|(part, ..)| part == "protocol" || part == "stats") {
        let modules = ["std::fs", "std::io", "std::net", "std::env", "std::process", "tokio", "reqwest"];
        assert!(!modules.iter().any(|module| line.contains(module)), "{file}: {line}");
    }
}

/// The rule:
///
/// - A file depends on the file that defines each item that it names. A re-export is followed to the definition, and
///   is not itself a dependency.
/// - A file may freely use what an enclosing module (its `mod.rs`, or one further up) defines itself. That is where a
///   folder's shared types go. The enclosing module's uses of its children do count.
/// - These dependencies must form no cycle.
///
/// A call of a method that another file adds to a type names no path, so it is not seen.
#[test]
fn the_files_of_a_part_form_no_import_cycle() {
    let cycles = ImportGraph::of(&source_files()).cycles();
    assert!(cycles.is_empty(), "move what these files share into a file of its own: {cycles:#?}");
}

#[test]
fn a_cycle_is_found_through_re_exports_and_inline_paths_but_not_through_shared_types() {
    let cycles = |second: &str| {
        let files = [
            source_file("part/mod.rs", "pub use self::{first::First as Renamed, second::Second};\nuse first::Other;"),
            source_file("part/first.rs", "use super::{\n    Shared,\n    second::{self, Second},\n};"),
            source_file("part/second.rs", second),
        ];
        Vec::from_iter(ImportGraph::of(&files).cycles())
    };
    for second in ["use super::Renamed;", "use crate::part::first;", "fn f() { super::first::g() }"] {
        assert_eq!(cycles(second), ["part/first -> part/second -> part/first"], "{second}");
    }
    assert_eq!(cycles("use super::Shared;\nuse std::first::Thing;"), [""; 0]);
}

/// Everything else uses `tracing`, so that its lines reach the log and do not break the progress display.
#[test]
fn only_the_user_interface_and_code_inside_a_sandbox_write_to_standard_error() {
    let allowed = ["ui/", "cli/", "sandbox/docker/helper/inside/", "sandbox/local/guest"];
    let write = Regex::new(r"\b(eprint!|eprintln!|dbg!|stderr\(\))").unwrap();
    let mut files = source_files();
    files.retain(|file| !allowed.iter().any(|prefix| file.name.starts_with(prefix)));
    files.retain(|file| write.is_match(&file.code.replace("stderr().is_terminal()", "")));
    let names: Vec<_> = files.iter().map(|file| &file.name).collect();
    assert!(names.is_empty(), "use `tracing` in {names:#?}");
}

/// So that a search for a name finds one type. `pub(super)` and private types may repeat, as may each command's `Args`.
#[test]
fn no_two_public_types_have_the_same_name() {
    let definition = Regex::new(r"(?m)^\s*pub (?:struct|enum|trait|type) (\w+)").unwrap();
    let mut files_by_type: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for file in source_files() {
        for found in definition.captures_iter(&file.code).filter(|found| file.part() != "cli" || &found[1] != "Args") {
            files_by_type.entry(found[1].to_owned()).or_default().push(file.name.clone());
        }
    }
    files_by_type.retain(|_, files| files.len() > 1);
    assert!(files_by_type.is_empty(), "rename all but one of each: {files_by_type:#?}");
}
