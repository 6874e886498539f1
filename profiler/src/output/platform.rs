//! The parts of writing files that are particular to Linux. Under sudo, jprof writes with the
//! rights of the user who ran sudo. `not_linux.rs` has the same functions for other systems.

use std::{
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::Path,
};

pub use jprof_capture::target::privileges::sudo::as_invoking_user;
use jprof_capture::target::privileges::sudo::invoking_user;
use nix::unistd::Uid;
use rustix::fs::{Access, AtFlags, CWD, Mode, accessat};
use tempfile::{Builder, NamedTempFile};

/// Returns the name of the user who ran sudo, if jprof runs under sudo.
pub fn sudo_user_name() -> Option<String> {
    invoking_user().map(|user| user.name.clone().unwrap_or(format!("user {}", user.uid)))
}

/// Creates a temporary file with exactly the permissions `mode`, or else with those that the umask gives.
pub fn create_temporary(
    builder: &mut Builder<'_, '_>,
    folder: &Path,
    mode: Option<u32>,
) -> io::Result<NamedTempFile> {
    // The umask narrows these permissions, as it does for any new file.
    let permissions = Permissions::from_mode(mode.unwrap_or(0o666));
    let file = builder.permissions(permissions.clone()).tempfile_in(folder)?;
    if mode.is_some() {
        // A failure is ignored, since some file systems keep no permissions.
        let _ = file.as_file().set_permissions(permissions);
    }
    Ok(file)
}

/// Returns the permissions that a file inherits from the one that it replaces. They never include
/// the set-user-id, set-group-id or sticky bit.
pub fn inherited_permissions(earlier: &Metadata) -> Permissions {
    Permissions::from_mode(earlier.mode() & 0o777)
}

/// Fails if the user may not write to the existing `file` at `path`, or may not replace it.
pub fn check_replaceable(path: &Path, file: &Metadata) -> io::Result<()> {
    accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
    let Some(folder) = path.parent().filter(|_| file.is_file()) else { return Ok(()) };
    let folder = fs::metadata(folder)?;
    let user = Uid::effective();
    // In a sticky folder such as /tmp, only the owner of the file or of the folder may replace a file.
    let is_guarded = folder.mode() & Mode::SVTX.bits() != 0 && !user.is_root();
    if is_guarded && ![file.uid(), folder.uid()].contains(&user.as_raw()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}
