//! Extended attributes.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, flistxattr_query, fsetxattr};
use rustix::io::Errno;

use super::limits::{Excess, MAX_XATTR_BYTES, TooLarge};

/// Linux allows no more for a value, or for the list of names.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

/// Whether a command could have set this attribute. Labels such as SELinux's belong to the machine.
pub(super) fn is_kept(name: &[u8]) -> bool {
    name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_") || name == b"security.capability"
}

pub(super) fn read(file: impl AsFd, path: &Path) -> Result<Xattrs> {
    let mut xattrs = Xattrs::new();
    let too_large = || TooLarge { excess: Excess::Xattrs, path: Path::new(".").join(path) };
    if matches!(flistxattr_query(&file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(xattrs);
    }
    let mut names = vec![0_u8; BUFFER_BYTES];
    let mut value = vec![0_u8; BUFFER_BYTES];
    let mut total = match flistxattr(&file, &mut names[..]) {
        Err(Errno::RANGE | Errno::TOOBIG) => return Err(too_large().into()),
        length => length?,
    };
    names.truncate(total);
    for name in names.split(|byte| *byte == 0).filter(|name| is_kept(name)) {
        // It may have been removed since it was listed.
        let Ok(length) = fgetxattr(&file, name, &mut value[..]) else { continue };
        total += length;
        ensure!(total <= MAX_XATTR_BYTES, too_large());
        xattrs.insert(name.to_vec(), value[..length].to_vec());
    }
    Ok(xattrs)
}

/// Skips the attributes that this file system or this user cannot set, as `cp -a` does.
pub(super) fn write(file: impl AsFd, xattrs: &Xattrs) -> Result<()> {
    // An access list comes first by name, and may take away the permission to set the others.
    for (name, value) in xattrs.iter().rev().filter(|(name, _)| is_kept(name)) {
        match fsetxattr(&file, name.as_slice(), value, XattrFlags::empty()) {
            Err(Errno::NOTSUP | Errno::PERM | Errno::INVAL) => {}
            set => set?,
        }
    }
    Ok(())
}
