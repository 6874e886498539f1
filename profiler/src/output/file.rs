//! Replaces a file in one step, so that nobody sees half of it and a failure loses nothing.
//! Under sudo, every function here works with only the rights of the user who ran sudo.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf, is_separator},
};

use tempfile::NamedTempFile;

use super::platform::{self, as_invoking_user};

/// The name of a file begins with this prefix until the file is complete.
pub const TEMPORARY_PREFIX: &str = ".jprof-";
/// A path in these folders leads to a file that the shell has opened, perhaps for appending.
const DESCRIPTORS: [&str; 2] = ["/dev/fd", "/proc/self/fd"];

enum Target {
    /// A regular file. Links in its path are resolved, so that the file is replaced and not the link.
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
        Err(_) if path.to_string_lossy().ends_with(is_separator) => {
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
    platform::create_temporary(tempfile::Builder::new().prefix(TEMPORARY_PREFIX), folder, mode)
}

pub fn is_special(path: &Path) -> bool {
    matches!(as_invoking_user(|| target(path)), Ok(Target::Special))
}

/// Refuses to replace a file that the user could not write to in place.
fn check_existing(path: &Path) -> io::Result<()> {
    fs::metadata(path).map_or(Ok(()), |file| platform::check_replaceable(path, &file))
}

/// Fails if [`replace`] is likely to fail. It leaves nothing behind.
pub fn check(path: &Path, mode: Option<u32>) -> io::Result<()> {
    as_invoking_user(|| match target(path)? {
        Target::Regular(path) => {
            check_existing(&path)?;
            // Writing one byte reveals a disk that is already full.
            temporary_beside(&path, mode)?.write_all(b"\n")
        }
        Target::Special => check_existing(path),
    })
}

/// Writes a temporary file and renames it to `path`, or appends to a pipe or a device. Returns the
/// open file, so that more can be added.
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
            let _ = file.as_file().set_permissions(platform::inherited_permissions(&earlier));
        }
        encode(&mut file)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path)?)
    })
}

/// Creates a file with no name: beside `path` if that is a regular file, and otherwise in the system's
/// folder for temporary files.
pub fn nameless(path: Option<&Path>) -> io::Result<File> {
    as_invoking_user(|| match path.map(target).transpose()? {
        Some(Target::Regular(path)) => {
            tempfile::tempfile_in(path.parent().ok_or(io::ErrorKind::InvalidFilename)?)
        }
        Some(Target::Special) | None => tempfile::tempfile(),
    })
}
