//! Finds functions of HotSpot's own by their symbols, to set probes on.

use std::{fs::File, io};

use jprof_model::Pid;

use crate::target::{
    elf::{ElfFile, SymbolSource},
    process::{Image, Process, Region, Stalled},
};

/// The two functions that HotSpot calls when a thread needs memory beyond its TLAB.
pub const TLAB_FUNCTIONS: [[&str; 2]; 2] = [
    ["AllocTracer", "send_allocation_in_new_tlab"],
    ["AllocTracer", "send_allocation_outside_tlab"],
];

#[derive(Debug, thiserror::Error)]
pub enum FunctionError {
    #[error(
        "the libjvm.so of process {0} lacks the symbols that this event needs; install openjdk-{1}-dbg (Debian, Ubuntu) or java-{2}-openjdk-headless-debuginfo (RHEL, Fedora) where the JVM runs"
    )]
    Stripped(Pid, u32, String),
    #[error("cannot open the libjvm.so of process {0}: {1}; check that the JVM still runs")]
    Library(Pid, io::Error),
    #[error(transparent)]
    Stalled(#[from] Stalled),
}

pub struct JvmFunctions<const COUNT: usize> {
    pub library: File,
    pub region: Region,
    /// The address of each function in the process, and its whole mangled name.
    pub found: [(u64, String); COUNT],
}

impl<const COUNT: usize> JvmFunctions<COUNT> {
    /// Finds all of the `wanted` functions, each given as a class and the start of a method's name.
    pub fn find(
        process: &Process,
        version: u32,
        wanted: [[&'static str; 2]; COUNT],
    ) -> Result<Self, FunctionError> {
        let process = process.clone();
        process.deadline().run(move || Self::read(&process, version, wanted))?
    }

    fn read(
        process: &Process,
        version: u32,
        wanted: [[&str; 2]; COUNT],
    ) -> Result<Self, FunctionError> {
        let unreadable = |error| FunctionError::Library(process.pid(), error);
        let regions = process.executable_regions().unwrap_or_default();
        let region = regions.into_iter().find(|region| region.is_libjvm());
        let region = region.ok_or_else(|| unreadable(io::ErrorKind::NotFound.into()))?;
        let library = process.open_mapped(&region).map_err(unreadable)?;
        let file = ElfFile::new(library.try_clone().map_err(unreadable)?);
        let Some(found) = file.and_then(|file| look_up(process, &region, &file, wanted)) else {
            let release = if version == 8 { "1.8.0".into() } else { version.to_string() };
            return Err(FunctionError::Stripped(process.pid(), version, release));
        };
        Ok(Self { library, region, found })
    }
}

fn look_up<const COUNT: usize>(
    process: &Process,
    region: &Region,
    file: &ElfFile,
    wanted: [[&str; 2]; COUNT],
) -> Option<[(u64, String); COUNT]> {
    let root = process.root().ok();
    let bias = file.headers().load_bias(region)?;
    let mut found = [const { (0, String::new()) }; COUNT];
    let is_digit = |it: char| it.is_ascii_digit();
    SymbolSource { file, path: region.path(), root: root.as_ref() }.each_symbol(&mut |symbol| {
        let Some(name) = str::from_utf8(symbol.name).ok().filter(|_| symbol.is_function) else {
            return;
        };
        // A mangled name has the length of each part before it, and a K if the method is const.
        let Some(parts) = name
            .strip_prefix("_ZN")
            .map(|it| it.trim_start_matches('K').trim_start_matches(is_digit))
        else {
            return;
        };
        let is_match = |[class, method]: &[&str; 2]| {
            parts
                .strip_prefix(class)
                .is_some_and(|rest| rest.trim_start_matches(is_digit).starts_with(method))
        };
        let address = symbol.address.wrapping_add(bias);
        // A dot marks a part that the compiler has split off.
        if let Some(index) = wanted.iter().position(is_match)
            && !name.contains('.')
            && (region.start..region.end).contains(&address)
        {
            found[index] = (address, name.into());
        }
    });
    found.iter().all(|(address, _)| *address != 0).then_some(found)
}
