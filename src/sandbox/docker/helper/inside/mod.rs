//! What this binary does when a container runs it as the helper.

mod archive;
mod descriptors;
mod files;
mod holes;
mod relay;
mod stash;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;

use super::protocol::{FreeSpace, HelperError, HelperMode, HelperRequest};
use crate::util::disk;

pub fn serve() -> Result<()> {
    // Keeps commands from tracing it or opening its pipes through /proc.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let mut arguments = std::env::args().skip(2);
    match arguments.next().context("expected a role")?.parse()? {
        HelperMode::Serve => answer_requests(),
        HelperMode::Relay => relay::serve(arguments.map(|address| address.parse()).collect::<Result<_, _>>()?),
        HelperMode::Archive => match archive::write(Path::new(&arguments.next().context("expected a folder")?)) {
            Ok(()) => Ok(()),
            Err(error) => Ok(io::stderr().write_all(&serde_json::to_vec(&error)?)?),
        },
    }
}

fn answer_requests() -> Result<()> {
    let mut length = [0; 4];
    while io::stdin().read_exact(&mut length).is_ok() {
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        io::stdin().read_exact(&mut request)?;
        let answer = answer(postcard::from_bytes(&request)?)?;
        io::stdout().write_all(&[&(answer.len() as u32).to_be_bytes()[..], &answer].concat())?;
        io::stdout().flush()?;
    }
    Ok(())
}

fn answer(request: HelperRequest) -> postcard::Result<Vec<u8>> {
    fn encode(answer: Result<impl Serialize, HelperError>) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&answer)
    }
    match request {
        HelperRequest::FreeSpace => encode(disk_now()),
        HelperRequest::DiskGrowth { since, volumes } => encode(Ok(files::usage(since, &volumes))),
        HelperRequest::SocketHolders => encode(Ok(descriptors::socket_holders())),
        HelperRequest::HasConnection { port } => encode(Ok(descriptors::has_connection(port))),
        HelperRequest::Remove { paths } => encode(remove(&paths)),
        HelperRequest::Stash { since, ends_processes } => encode(stash::stash(since, ends_processes)),
        HelperRequest::Unstash { except } => encode(stash::unstash(&except)),
        HelperRequest::Expand { files } => encode(stash::expand(&files)),
    }
}

fn disk_now() -> Result<FreeSpace, HelperError> {
    let disk = rustix::fs::statvfs("/").map_err(io::Error::from)?;
    Ok(FreeSpace { free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize), now: SystemTime::now() })
}

fn remove(paths: &[OsString]) -> Result<(), HelperError> {
    Ok(paths.iter().try_for_each(|path| disk::remove(Path::new(path)))?)
}
