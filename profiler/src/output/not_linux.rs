//! The functions of `platform.rs` for macOS and Windows. No command needs root there, so files are
//! written with the rights of whoever runs jprof.

use std::{
    fs::{File, Metadata, Permissions},
    io::{self, Seek, SeekFrom, Write},
    path::Path,
};

use tempfile::{Builder, NamedTempFile};

pub fn as_invoking_user<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    work()
}

pub fn sudo_user_name() -> Option<String> {
    None
}

/// Creates a temporary file with the permissions of any new file, where `tempfile` would make it
/// private. The mode is ignored, since only the agent gives one.
pub fn create_temporary(
    builder: &mut Builder<'_, '_>,
    folder: &Path,
    _mode: Option<u32>,
) -> io::Result<NamedTempFile> {
    builder.make_in(folder, |path| File::create_new(path))
}

pub fn inherited_permissions(earlier: &Metadata) -> Permissions {
    earlier.permissions()
}

/// Fails if `file` is a regular file that the user may not write to. A pipe is not checked, since
/// opening it would wait for its reader.
pub fn check_replaceable(path: &Path, file: &Metadata) -> io::Result<()> {
    if file.is_file() { File::options().write(true).open(path).map(drop) } else { Ok(()) }
}

pub fn write_all_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
