//! Keeps the agent's files from other users, since the files hold span names, trace ids and context values.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::Path,
};

use rustix::fs::{Mode, OFlags, open};

use super::names;
use crate::output::TEMPORARY_PREFIX;

pub const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;
const FOR_OTHERS: u32 = 0o007;
/// The root of a file system has this folder, so it does not show that others use the agent's folder.
const LOST_AND_FOUND: &str = "lost+found";

/// Makes the folder if it is not there. Takes other users' permissions away from the files of earlier
/// runs, and from the folder too unless it is shared.
pub fn prepare(folder: &Path) -> io::Result<()> {
    if !fs::exists(folder)? {
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
        // The mode is set again because the umask may have narrowed it. An inherited set-group-id bit is kept.
        let inherited = fs::metadata(folder)?.mode() & Mode::SGID.bits();
        let _ = fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE | inherited));
    }
    let mut has_other_files = false;
    let mut failure = None;
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if !names::is_own(&name) && !name.starts_with(TEMPORARY_PREFIX) {
            has_other_files |= name != LOST_AND_FOUND;
        } else if entry.metadata().is_ok_and(|it| it.is_file() && it.mode() & FOR_OTHERS != 0) {
            // Whoever can write to the folder could replace the file with a link or a pipe meanwhile,
            // so opening it must neither follow a link nor block.
            let closed = shut_others_out(&entry.path(), OFlags::NOFOLLOW | OFlags::NONBLOCK);
            failure = failure.or(closed.err().map(|error| (entry.path(), error)));
        }
    }
    // A shared folder, such as /tmp or a home, keeps its mode, since others depend on it.
    let mode = fs::metadata(folder)?.mode();
    if !has_other_files && mode & Mode::SVTX.bits() == 0 && mode & FOR_OTHERS != 0 {
        let closed = shut_others_out(folder, OFlags::DIRECTORY);
        failure = failure.or(closed.err().map(|error| (folder.into(), error)));
    }
    if let Some((path, error)) = failure {
        log::warn!("cannot close {path:?} to other users: {error}; run `chmod o=` as its owner");
    }
    Ok(())
}

fn shut_others_out(path: &Path, flags: OFlags) -> io::Result<()> {
    let file = File::from(open(path, OFlags::RDONLY | OFlags::CLOEXEC | flags, Mode::empty())?);
    file.set_permissions(Permissions::from_mode(file.metadata()?.mode() & !FOR_OTHERS))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "jprof-20200101T000000.000Z-a.pb.gz";

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().mode() & 0o7777
    }

    fn open_folder(folder_mode: u32, files: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(folder_mode)).unwrap();
        for path in files.iter().map(|name| folder.path().join(name)) {
            fs::write(&path, "").unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
        }
        folder
    }

    #[test]
    fn the_folder_and_files_of_an_earlier_run_are_closed_to_other_users() {
        let files = [OWN, ".jprof-a1B2c3"];
        let folder = open_folder(0o755, &files);
        prepare(folder.path()).unwrap();
        assert_eq!(mode(folder.path()), 0o750);
        assert_eq!(files.map(|name| mode(&folder.path().join(name))), [0o640; 2]);
    }

    #[test]
    fn a_shared_folder_and_the_files_of_others_stay_as_they_are() {
        let shared = open_folder(0o755, &[OWN, "notes.txt"]);
        let link = shared.path().join(OWN.replace("-a.", "-link."));
        std::os::unix::fs::symlink("notes.txt", link).unwrap();
        prepare(shared.path()).unwrap();
        let modes = ["", OWN, "notes.txt"].map(|name| mode(&shared.path().join(name)));
        assert_eq!(modes, [0o755, 0o640, 0o644]);

        let like_tmp = open_folder(0o1777, &[]);
        prepare(like_tmp.path()).unwrap();
        assert_eq!(mode(like_tmp.path()), 0o1777);
    }
}
