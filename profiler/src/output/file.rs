//! Replaces a file in one step, so that nobody sees half of it and a failure loses nothing.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::sudo;

/// These lead to a file that the shell has opened, perhaps to add to it.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

enum Target {
    /// With links resolved, so that a link stays a link.
    Regular(PathBuf),
    /// A pipe, a device or an open descriptor, which must be written and not replaced.
    Special,
}

fn target(path: &Path) -> io::Result<Target> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) if DESCRIPTORS.iter().any(|it| path.starts_with(it)) => Ok(Target::Special),
        Ok(found) if found.is_file() => Ok(Target::Regular(fs::canonicalize(path)?)),
        Ok(_) => Ok(Target::Special),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(io::ErrorKind::IsADirectory.into())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(Target::Regular(std::path::absolute(path)?))
        }
        Err(error) => Err(error),
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    // The umask narrows this, as it does for any new file.
    tempfile::Builder::new()
        .prefix(".jprof-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}

pub fn is_special(path: &Path) -> bool {
    matches!(target(path), Ok(Target::Special))
}

pub fn check(path: &Path) -> io::Result<()> {
    match target(path)? {
        // One byte shows a disk that is already full.
        Target::Regular(path) => temporary_beside(&path)?.write_all(b"\n"),
        Target::Special => Ok(()),
    }
}

pub fn write(path: &Path, encode: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let Target::Regular(path) = target(path)? else {
        return encode(&mut File::options().append(true).open(path)?);
    };
    let mut file = temporary_beside(&path)?;
    if let Ok(earlier) = fs::metadata(&path) {
        let _ = file.as_file().set_permissions(Permissions::from_mode(earlier.mode() & 0o777));
    }
    encode(&mut file)?;
    if let Some((uid, gid)) = sudo::invoking_user() {
        // Some file systems have no owners, and the profile matters more.
        let _ = fchown(&file, Some(uid.as_raw()), Some(gid.as_raw()));
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
