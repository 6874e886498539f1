//! Why a core dump cannot be read, with the fix.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("cannot read {0:?}: {1}; give the path of a core dump")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "{0:?} is not the core dump of a Linux process on this kind of processor; unpack it if it is compressed, as `coredumpctl dump` does"
    )]
    NotCore(PathBuf),
    #[error(
        "{0:?} is cut off after {1} bytes; copy it again, or dump again with `ulimit -c unlimited` and room on the disk"
    )]
    CutOff(PathBuf, u64),
    #[error("the process in {0:?} had no libjvm.so; give the core dump of a HotSpot JVM")]
    NotJvm(PathBuf),
    #[error("cannot find {0:?}, which the JVM ran; point --jdk at a copy of that JDK")]
    MissingJdk(PathBuf),
    #[error(
        "{0:?} is not the build that the core dump was made with; point --jdk at a copy of the very JDK that ran"
    )]
    OtherJdk(PathBuf),
}
