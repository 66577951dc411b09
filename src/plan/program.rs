//! The files that a `cmd:` Controller's command names, so that an edited program is not scored as the same method.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::util::disk;

/// A larger file is compared by its size alone.
const MAX_HASHED_BYTES: u64 = 64 << 20;
/// These, with any version after their names, differ between machines and with upgrades, and are not the user's work.
const INTERPRETERS: &str = "bash bun cargo conda dash deno dotnet env go java julia lua node npx perl php pixi poetry \
    pypy python Rscript ruby sh tsx uv uvx zsh";
/// A command reads these for its keys and its interpreter, which may change too.
const ENVIRONMENT_FILES: [&str; 2] = [".env", "activate"];
const SYSTEM_FOLDERS: [&str; 3] = ["/bin", "/usr/bin", "/nix/store"];
const SCRIPT_EXTENSIONS: &str = "bash cjs go java jl js lua mjs php pl py R rb sh ts zsh";

/// The hash of each file, by its path as the command has it. `None` for one that is gone.
pub type FileHashes = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgramFiles {
    pub hashes: FileHashes,
    /// Those whose change the user accepted after the program had made decisions.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub edited: BTreeSet<String>,
}

impl ProgramFiles {
    /// The regular files that the command names, when it is run in `dir`.
    pub fn named_by(command: &str, dir: &Path) -> Self {
        let words = shlex::split(command).unwrap_or_else(|| vec![command.to_owned()]);
        // A word may be `--config=FILE`, `<FILE`, `FILE;` or a script for `sh -c`.
        let parts = words.iter().flat_map(|word| word.split(|c: char| c.is_whitespace() || "=;&|<>()'\"".contains(c)));
        let names: BTreeSet<_> = parts.chain(words.iter().map(String::as_str)).collect();
        let own = names.into_iter().filter(|name| !is_set_up(&locate(name, dir)));
        let mut hashes = hash_each(own, dir);
        hashes.retain(|_, hash| hash.is_some());
        Self { hashes, edited: BTreeSet::new() }
    }

    /// Those that the program is not known to write.
    pub fn inputs(&self, outputs: &ProgramOutputs) -> FileHashes {
        self.hashes.clone().into_iter().filter(|(name, _)| !outputs.has(name)).collect()
    }
}

/// The same files, as they are now.
pub fn rehash(files: &FileHashes, dir: &Path) -> FileHashes {
    hash_each(files.keys().map(String::as_str), dir)
}

/// The files of `before` that are different in `now`.
pub fn changed_files(before: &FileHashes, now: &FileHashes) -> Vec<String> {
    before.iter().filter(|(name, hash)| now.get(*name) != Some(hash)).map(|(name, _)| name.clone()).collect()
}

/// Whether the file is source code, and so is no log or state of the program's.
pub fn is_script(name: &str, dir: &Path) -> bool {
    let path = locate(name, dir);
    let mut start = [0; 2];
    path.extension().is_some_and(|extension| SCRIPT_EXTENSIONS.split(' ').any(|known| extension == known))
        || (path.is_file() && File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok() && start == *b"#!")
}

fn hash_each<'a>(names: impl Iterator<Item = &'a str>, dir: &Path) -> FileHashes {
    names.map(|name| (name.to_owned(), hash(&locate(name, dir)))).collect()
}

fn hash(path: &Path) -> Option<String> {
    let size = path.metadata().ok().filter(|found| found.is_file())?.len();
    if size > MAX_HASHED_BYTES {
        return Some(format!("{size} bytes"));
    }
    let contents = File::open(path).ok()?.take(MAX_HASHED_BYTES);
    Some(blake3::Hasher::new().update_reader(contents).ok()?.finalize().to_hex()[..16].to_owned())
}

fn locate(name: &str, dir: &Path) -> PathBuf {
    let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| name.strip_prefix(home));
    in_home.zip(std::env::home_dir()).map_or_else(|| dir.join(name), |(rest, home)| home.join(rest))
}

/// Whether the file is a part of this machine's set-up, and not of the Controller.
fn is_set_up(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.split(' ').chain(ENVIRONMENT_FILES).any(|known| known == name)
        || SYSTEM_FOLDERS.iter().chain(&["/dev/fd", "/proc"]).any(|folder| path.starts_with(folder))
        || path.parent() == Some(Path::new("/dev"))
}

/// The files that one method's program has been seen to write, such as a log. Each is an empty file in this folder, so
/// that runs on several machines need no lock.
#[derive(Clone)]
pub struct ProgramOutputs(pub PathBuf);

impl ProgramOutputs {
    fn marker(&self, name: &str) -> PathBuf {
        self.0.join(&blake3::hash(name.as_bytes()).to_hex()[..32])
    }

    fn has(&self, name: &str) -> bool {
        self.marker(name).exists()
    }

    /// True if it was not yet known.
    pub fn add(&self, name: &str) -> Result<bool> {
        if self.has(name) { Ok(false) } else { disk::write_atomically(&self.marker(name), b"").map(|()| true) }
    }
}
