//! Corrects what paths alone say of a change's files: product code may have a test's path, and a fixture may lack one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::inline_tests;
use super::paths::{Kind, TEST_NAMES, has_extension, is_foreign, kind_of, pattern};
use super::tree::Tree;
use super::words::{around_word, has_word};

const SOURCE_EXTENSIONS: &str = "py pyi pyx rs go c h cc cpp hpp js jsx mjs cjs ts tsx java kt rb php cs ex sh";
/// What stands on either side of a folder's name in a string.
const PATH_MARKS: [char; 3] = ['"', '\'', '/'];

#[derive(Default)]
pub struct TestFiles {
    /// Modules and packages with a test's path that the product's code imports, as Jinja's does `jinja2/tests.py`.
    pub product_modules: BTreeSet<PathBuf>,
    /// Changed files with no test's path that only the tests name. No Worker could guess them.
    fixtures: BTreeSet<PathBuf>,
}

impl TestFiles {
    pub fn of(start: &Tree, end: &Tree, changed: &[PathBuf]) -> Self {
        let mut files = Self::default();
        for tree in [start, end] {
            let modules: BTreeSet<_> = tree.paths().filter_map(inner_test_module).collect();
            files.product_modules.extend(modules.into_iter().filter(|it| is_imported(tree, it)).map(Path::to_owned));
        }
        let changes_source = changed.iter().any(|path| is_source(path) && files.kind_of(path) == Kind::Code);
        let could_be_fixture = |path: &&PathBuf| match (kind_of(path), end.files.get(*path)) {
            (Kind::Other, Some(_)) => !is_foreign(path),
            (Kind::Code, Some(file)) => !is_source(path) && (changes_source || file.text().is_none()),
            _ => false,
        };
        let is_only_for_tests =
            |path: &&PathBuf| files.is_named(path, end, Kind::Test) && !files.is_named(path, end, Kind::Code);
        files.fixtures = changed.iter().filter(could_be_fixture).filter(is_only_for_tests).cloned().collect();
        files
    }

    pub fn kind_of(&self, path: &Path) -> Kind {
        static NAMES: LazyLock<Regex> = LazyLock::new(|| pattern(TEST_NAMES));
        let is_in_product = self.product_modules.iter().any(|module| path.starts_with(module));
        match kind_of(path) {
            Kind::Test if is_in_product && !NAMES.is_match(&path.to_string_lossy()) => Kind::Code,
            _ if self.fixtures.contains(path) => Kind::Test,
            kind => kind,
        }
    }

    /// Whether a source file of this kind names the file, or a folder of data that holds it.
    fn is_named(&self, path: &Path, tree: &Tree, kind: Kind) -> bool {
        let holds_source = |folder: &Path| {
            tree.paths().any(|other| other.starts_with(folder) && is_source(other) && kind_of(other) == Kind::Code)
        };
        let folders = path.ancestors().skip(1).take_while(|folder| !holds_source(folder));
        let folders: Vec<_> = folders.filter_map(|folder| folder.file_name()?.to_str()).collect();
        let file = path.file_name().and_then(|name| name.to_str());
        let is_in_path = |(before, after): (&str, &str)| before.ends_with(PATH_MARKS) && after.starts_with(PATH_MARKS);
        let is_named_in = |text: &str| {
            file.is_some_and(|file| has_word(text, file))
                || folders.iter().any(|folder| around_word(text, folder).any(is_in_path))
        };
        let mut sources = tree.texts().filter(|(other, _)| is_source(other) && *other != path);
        sources.any(|(other, text)| match self.kind_of(other) {
            _ if !is_named_in(text) => false,
            Kind::Code if has_extension(other, "rs") => {
                let (code, tests) = inline_tests::split(text);
                is_named_in(if kind == Kind::Test { &tests } else { &code })
            }
            own => own == kind,
        })
    }
}

pub fn is_source(path: &Path) -> bool {
    SOURCE_EXTENSIONS.split(' ').any(|extension| has_extension(path, extension))
}

/// The file or folder below the top that gives a source file a test's path.
fn inner_test_module(path: &Path) -> Option<&Path> {
    if !is_source(path) || kind_of(path) != Kind::Test {
        return None;
    }
    let folders = path.ancestors().skip(1).take_while(|folder| kind_of(&folder.join("x")) == Kind::Test);
    let is_plain_file = || path.file_stem().is_some_and(|stem| stem == "test" || stem == "tests");
    folders.last().or(is_plain_file().then_some(path)).filter(|module| module.iter().count() > 1)
}

fn is_imported(tree: &Tree, module: &Path) -> bool {
    let parent = module.parent().unwrap_or(module);
    let name = module.file_stem().unwrap_or_default().to_string_lossy();
    let package = parent.file_name().unwrap_or_default().to_string_lossy();
    let in_python = |path: &Path, line: &str| {
        let own = if path.parent() == Some(parent) { "." } else { &package };
        let forms = [format!("{package}.{name}"), format!("from {}.{name}", own.trim_matches('.'))];
        let is_listed = line.starts_with(&format!("from {own} import ")) && has_word(line, &name);
        (line.starts_with("from ") || line.starts_with("import "))
            && (is_listed || forms.iter().any(|form| has_word(line, form)))
    };
    tree.texts().filter(|(path, text)| text.contains(&*name) && kind_of(path) == Kind::Code).any(|(path, text)| {
        if has_extension(path, "py") {
            path.starts_with(parent) && text.lines().any(|line| in_python(path, line))
        } else if has_extension(path, "rs") {
            let declares = |line: &str| line.ends_with(&format!("mod {name};")) && !line.starts_with([' ', '#', '/']);
            path.parent() == Some(parent) && inline_tests::split(text).0.lines().any(declares)
        } else {
            has_extension(path, "go") && text.contains(&format!("/{}\"", module.display()))
        }
    })
}
