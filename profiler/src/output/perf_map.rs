//! The file from which Linux perf names generated code.

use std::{
    fs::Permissions,
    io::{self, BufWriter, Write},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use jprof_model::{Pid, text::printable};

use super::OutputError;

/// Where perf looks, whatever `TMPDIR` says.
const FOLDER: &str = "/tmp";

/// Anyone can plant a link under this name, so it is replaced and never followed. Under sudo the
/// file stays root's, since perf trusts only root's and its own user's.
pub fn write_perf_map(
    pid: Pid,
    pieces: impl Iterator<Item = (Range<u64>, String)>,
) -> Result<PathBuf, OutputError> {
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
    write().map(|()| path.clone()).map_err(|error| OutputError::PerfMap(path, error))
}
