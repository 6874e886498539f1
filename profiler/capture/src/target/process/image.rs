//! What a running process and a core dump have in common.

use std::{fs::File, io};

use jprof_model::Pid;

use super::{deadline::Deadline, error::ProcessError, files::Root, region::Region};

/// The code of a process, and the files behind it.
pub trait Image: Send + Sync {
    fn pid(&self) -> Pid;

    /// Returns the name of the process's program, as the kernel keeps it.
    fn command(&self) -> Result<String, ProcessError>;

    /// Returns the regions in order of address. There are none once the process has exited, or
    /// while its files have stalled.
    fn executable_regions(&self) -> Result<Vec<Region>, ProcessError>;

    /// Whether the process still maps this region. This is far cheaper than listing the regions
    /// again.
    fn still_maps(&self, region: &Region) -> bool;

    /// Returns the deadline under which [`Image::open_mapped`], [`Image::root`] and any read of the
    /// files that they lead to must run.
    fn deadline(&self) -> Deadline;

    /// Opens the very file that is mapped, and no other that has its name.
    fn open_mapped(&self, region: &Region) -> io::Result<File>;

    fn root(&self) -> io::Result<Root>;
}
