//! Replaces a file in one step, so that nobody sees half of it and a failure loses nothing.
//! Under sudo, all of this has only the invoking user's rights.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use jprof_capture::target::privileges::sudo::as_invoking_user;
use nix::unistd::Uid;
use rustix::fs::{Access, AtFlags, CWD, Mode, accessat};
use tempfile::NamedTempFile;

/// A file has such a name until it is whole.
pub const TEMPORARY_PREFIX: &str = ".jprof-";
/// These lead to a file that the shell has opened, perhaps to add to it.
const DESCRIPTORS: [&str; 2] = ["/dev/fd", "/proc/self/fd"];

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
            let path = std::path::absolute(path)?;
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
            Ok(Target::Regular(fs::canonicalize(folder)?.join(name)))
        }
        Err(error) => Err(error),
    }
}

fn temporary_beside(path: &Path, mode: Option<u32>) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    // The umask narrows this, as it does for any new file.
    let permissions = Permissions::from_mode(mode.unwrap_or(0o666));
    let file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .permissions(permissions.clone())
        .tempfile_in(folder)?;
    if mode.is_some() {
        // This fails on a file system that keeps no permissions.
        let _ = file.as_file().set_permissions(permissions);
    }
    Ok(file)
}

pub fn is_special(path: &Path) -> bool {
    matches!(as_invoking_user(|| target(path)), Ok(Target::Special))
}

/// A file that could not be written in place is not replaced either.
fn check_existing(path: &Path) -> io::Result<()> {
    let Ok(file) = fs::metadata(path) else { return Ok(()) };
    accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
    // In a folder such as /tmp, only an owner may replace a file.
    let Some(folder) = path.parent().filter(|_| file.is_file()) else { return Ok(()) };
    let (folder, user) = (fs::metadata(folder)?, Uid::effective());
    let is_guarded = folder.mode() & Mode::SVTX.bits() != 0 && !user.is_root();
    if is_guarded && ![file.uid(), folder.uid()].contains(&user.as_raw()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}

pub fn check(path: &Path, mode: Option<u32>) -> io::Result<()> {
    as_invoking_user(|| match target(path)? {
        Target::Regular(path) => {
            check_existing(&path)?;
            // One byte shows a disk that is already full.
            temporary_beside(&path, mode)?.write_all(b"\n")
        }
        Target::Special => check_existing(path),
    })
}

/// Returns the file, to which more can be added.
pub fn replace(
    path: &Path,
    mode: Option<u32>,
    encode: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send,
) -> io::Result<File> {
    as_invoking_user(|| {
        let Target::Regular(path) = target(path)? else {
            let mut file = File::options().append(true).open(path)?;
            return encode(&mut file).map(|()| file);
        };
        check_existing(&path)?;
        let mut file = temporary_beside(&path, mode)?;
        if let Ok(earlier) = fs::metadata(&path) {
            let _ = file.as_file().set_permissions(Permissions::from_mode(earlier.mode() & 0o777));
        }
        encode(&mut file)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path)?)
    })
}

/// A file with no name: beside `path` if that is a regular file, or else among the system's.
pub fn nameless(path: Option<&Path>) -> io::Result<File> {
    as_invoking_user(|| match path.map(target).transpose()? {
        Some(Target::Regular(path)) => {
            tempfile::tempfile_in(path.parent().ok_or(io::ErrorKind::InvalidFilename)?)
        }
        Some(Target::Special) | None => tempfile::tempfile(),
    })
}
