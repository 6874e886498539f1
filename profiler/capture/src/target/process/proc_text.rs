//! Reads the text files in `/proc/PID`.

use std::fs;

use jprof_model::Pid;

use super::error::ProcessError;

/// Reads `/proc/PID/NAME`. Names in these files are whatever bytes the process chose, so bytes that
/// are not UTF-8 are replaced.
pub fn read_text(pid: Pid, name: &str) -> Result<String, ProcessError> {
    let bytes = fs::read(format!("/proc/{pid}/{name}"));
    Ok(String::from_utf8_lossy(&bytes.map_err(|error| ProcessError::from_io(pid, error))?)
        .into_owned())
}
