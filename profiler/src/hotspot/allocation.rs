//! The two functions that HotSpot calls when a thread needs memory beyond its TLAB.

use std::{fs::File, io};

use jprof_common::layout::AllocationLayout;

use crate::{
    elf::{ElfFile, SymbolSource},
    process::{Image, Pid, Process, Region, Stalled},
};

/// Each is followed by `_event` in JDK 8.
const FUNCTIONS: [&str; 2] = ["send_allocation_in_new_tlab", "send_allocation_outside_tlab"];

#[derive(Debug, thiserror::Error)]
pub enum AllocationError {
    #[error(
        "the libjvm.so of process {0} lacks the symbols that --event alloc needs; install openjdk-{1}-dbg (Debian, Ubuntu) or java-{2}-openjdk-headless-debuginfo (RHEL, Fedora) where the JVM runs"
    )]
    Stripped(Pid, u32, String),
    #[error("cannot open the libjvm.so of process {0}: {1}; check that the JVM still runs")]
    Library(Pid, io::Error),
    #[error(transparent)]
    Stalled(#[from] Stalled),
}

pub struct AllocationPoints {
    pub library: File,
    /// In that file.
    pub offsets: [u64; 2],
    pub layout: AllocationLayout,
}

impl AllocationPoints {
    pub fn find(process: &Process, version: u32) -> Result<Self, AllocationError> {
        let process = process.clone();
        process.deadline().run(move || Self::read(&process, version))?
    }

    fn read(process: &Process, version: u32) -> Result<Self, AllocationError> {
        let unreadable = |error| AllocationError::Library(process.pid(), error);
        let regions = process.executable_regions().unwrap_or_default();
        let region = regions.iter().find(|region| region.is_libjvm());
        let region = region.ok_or_else(|| unreadable(io::ErrorKind::NotFound.into()))?;
        let library = process.open_mapped(region).map_err(unreadable)?;
        let file = ElfFile::new(library.try_clone().map_err(unreadable)?);
        let found = file.and_then(|file| functions(process, region, &file));
        let Some([(new_tlab, has_object_argument), (outside, _)]) = found else {
            let release = if version == 8 { "1.8.0".into() } else { version.to_string() };
            return Err(AllocationError::Stripped(process.pid(), version, release));
        };
        Ok(Self {
            library,
            offsets: [new_tlab, outside].map(|address| address.wrapping_sub(region.bias())),
            layout: AllocationLayout { new_tlab, has_object_argument: has_object_argument.into() },
        })
    }
}

/// The address of each in the process, and whether it takes the object.
fn functions(process: &Process, region: &Region, file: &ElfFile) -> Option<[(u64, bool); 2]> {
    let (root, bias, mut found) =
        (process.root().ok(), file.headers().load_bias(region)?, [None; 2]);
    SymbolSource { file, path: region.path(), root: root.as_ref() }.each_symbol(&mut |symbol| {
        if !symbol.is_function || !symbol.name.starts_with(b"_ZN11AllocTracer") {
            return;
        }
        let (name, address) =
            (String::from_utf8_lossy(symbol.name), symbol.address.wrapping_add(bias));
        // A dot marks a part that the compiler has split off.
        let is_usable = !name.contains('.') && (region.start..region.end).contains(&address);
        if let Some(index) = FUNCTIONS.iter().position(|it| is_usable && name.contains(it)) {
            found[index] = Some((address, name.contains("HeapWord")));
        }
    });
    Some([found[0]?, found[1]?])
}
