//! The file from which Linux perf names generated code.

use std::{
    fs::Permissions,
    io::{self, BufWriter, Write},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use anyhow::{Result, bail};
use jprof_model::{Pid, text::printable};

/// perf looks in this folder, whatever `TMPDIR` says.
const FOLDER: &str = "/tmp";

/// Writes the map, and returns its path. Anyone can plant a link at that path, so the path is replaced
/// and never followed. Under sudo the file belongs to root, since perf trusts only the files of root
/// and of the user who runs it.
pub fn write_perf_map(
    pid: Pid,
    pieces: impl Iterator<Item = (Range<u64>, String)>,
) -> Result<PathBuf> {
    let path = PathBuf::from(format!("{FOLDER}/perf-{pid}.map"));
    let write = || -> io::Result<()> {
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix(".jprof-")
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(FOLDER)?;
        let mut lines = BufWriter::new(file);
        for (code, name) in pieces.filter(|(code, _)| !code.is_empty()) {
            writeln!(lines, "{:x} {:x} {}", code.start, code.end - code.start, printable(&name))?;
        }
        lines.into_inner()?.persist(&path)?;
        Ok(())
    };
    if let Err(error) = write() {
        bail!(
            "cannot write {path:?}: {error}; make room in its folder, or remove what has that name"
        );
    }
    Ok(path)
}
