//! Finds the user's files that hold secrets, which a drive keeps from its Worker or off its branch.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::util::disk;
use crate::util::secrets::Secrets;

/// The parts of a name that mark a dotenv file as a pattern to copy, with no real values.
const EXAMPLE_WORDS: [&str; 7] = ["example", "sample", "template", "tmpl", "dist", "default", "defaults"];
const LOGIN_FILES: &str =
    ".envrc .netrc .pypirc .git-credentials .pgpass .aws/credentials .cargo/credentials.toml terraform.tfstate";
/// Settings files, each with what comes before a token in it. `${NAME}` there is no token.
const TOKEN_KEYS: [(&str, &str); 2] = [(".npmrc", "_authToken="), (".yarnrc.yml", "npmAuthToken:")];
/// How the first line of a key in PEM's or PGP's format ends, as it stands in a file and in JSON.
const PRIVATE_KEY_MARKS: [&str; 5] = [
    "PRIVATE KEY-----\n",
    "PRIVATE KEY-----\r",
    "PRIVATE KEY-----\\n",
    "PRIVATE KEY BLOCK-----\n",
    "PRIVATE KEY BLOCK-----\r",
];

const CHUNK_BYTES: usize = 1 << 20;
/// A secret of up to this length is found across the end of a chunk.
const OVERLAP_BYTES: usize = 64 << 10;

/// Such as `.env`, `.env.local` and `prod.env`, but not `.env.example`.
fn is_dotenv(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    (name.starts_with(".env.") || name.ends_with(".env")) && !name.split('.').any(|word| EXAMPLE_WORDS.contains(&word))
}

/// Such as `.env.bak`, which may be a copy of the user's. A Worker's `fixture.env` is its work.
pub fn is_hidden_dotenv(path: &Path) -> bool {
    is_dotenv(path) && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Whether its name or its content shows that the file is there to hold secrets.
pub fn is_for_secrets(file: &Path) -> io::Result<bool> {
    let has_private_key = |text: &str| PRIVATE_KEY_MARKS.iter().any(|mark| text.contains(mark));
    let has_token = |text: &str| {
        let keys = TOKEN_KEYS.iter().filter(|(name, _)| file.ends_with(name));
        keys.flat_map(|(_, key)| text.split(key).skip(1))
            .any(|value| !value.trim_start_matches([' ', '"', '\'']).starts_with('$'))
    };
    let is_named_so = is_dotenv(file) || LOGIN_FILES.split(' ').any(|name| file.ends_with(name));
    Ok(is_named_so || any_chunk(file, |text| has_private_key(text) || has_token(text))?)
}

pub fn holds_any(file: &Path, secrets: &Secrets) -> io::Result<bool> {
    any_chunk(file, |text| secrets.redact(text) != text)
}

/// Masks the secrets in the file, and leaves its other bytes as they are.
pub fn mask(file: &Path, secrets: &Secrets) -> anyhow::Result<()> {
    let permissions = file.metadata()?.permissions();
    let mut masked = Vec::new();
    for chunk in fs::read(file)?.utf8_chunks() {
        masked.extend(secrets.redact(chunk.valid()).bytes().chain(chunk.invalid().iter().copied()));
    }
    disk::write_atomically(file, &masked)?;
    Ok(fs::set_permissions(file, permissions)?)
}

/// False for anything but a regular file.
fn any_chunk(file: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<bool> {
    if !file.symlink_metadata()?.is_file() {
        return Ok(false);
    }
    let file = File::open(file)?;
    let mut chunk = Vec::new();
    while (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? > 0 {
        if is_wanted(&String::from_utf8_lossy(&chunk)) {
            return Ok(true);
        }
        chunk.drain(..chunk.len().saturating_sub(OVERLAP_BYTES));
    }
    Ok(false)
}
