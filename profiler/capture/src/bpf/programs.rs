//! The programs in the embedded object, and how each is loaded.

use aya::{
    Ebpf,
    maps::ProgramArray,
    programs::{Program, ProgramError},
};
use jprof_common::{
    kernel::{TAIL_CONTEXT, TAIL_FINISH, TAIL_WALK},
    record::{
        EVENT_ALLOCATION, EVENT_NATIVE, EVENT_PERF, EVENT_RELEASE, EVENT_SWITCH, EVENT_TIMER,
    },
};

use super::{
    SamplerError,
    host::{self, Driver},
    missing,
};

const NOTE_RETURN: &str = "note_return";
const NOTE_COLLECTION: &str = "note_collection";

/// What makes the kernel take a sample, or note what becomes of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    Timer,
    Switch,
    /// A thread releases a lock that another waits for. This trigger needs `Switch` too.
    Release,
    Allocation,
    /// `Native`, `Free` and `Collection` need `Allocation` too, since its programs walk the stack
    /// for every uprobe.
    Native,
    Free,
    Collection,
    /// A perf event or a tracepoint, by its name.
    Perf(&'static str),
}

impl Trigger {
    /// Returns the code in the header of this trigger's samples, or `None` if it takes no samples.
    pub fn code(self) -> Option<u8> {
        match self {
            Self::Timer => Some(EVENT_TIMER),
            Self::Switch => Some(EVENT_SWITCH),
            Self::Release => Some(EVENT_RELEASE),
            Self::Allocation => Some(EVENT_ALLOCATION),
            Self::Native => Some(EVENT_NATIVE),
            Self::Perf(_) => Some(EVENT_PERF),
            Self::Free | Self::Collection => None,
        }
    }

    /// Fails if this kernel cannot offer the trigger.
    pub fn check(self) -> Result<(), SamplerError> {
        if self == Self::Allocation { host::check_probes() } else { Ok(()) }
    }

    pub fn perf_name(self) -> Option<&'static str> {
        if let Self::Perf(name) = self { Some(name) } else { None }
    }

    /// Returns the usual prefix of the names of the programs that walk a stack for this trigger, or
    /// `None` if it has none of its own.
    pub(super) fn family(self) -> Option<&'static str> {
        match self {
            Self::Timer => Some("timer"),
            Self::Switch => Some("switch"),
            Self::Release => Some("release"),
            Self::Allocation => Some("allocation"),
            Self::Perf(_) => Some("perf"),
            Self::Native | Self::Free | Self::Collection => None,
        }
    }
}

/// The program that a uprobe runs: at a function's entry, at its return, or in a collection.
#[derive(Clone, Copy)]
pub enum Handler {
    Call,
    Return,
    Collection,
}

impl Handler {
    pub(super) fn program(self, driver: Driver) -> String {
        match self {
            Self::Call => driver.entry("allocation"),
            Self::Return => NOTE_RETURN.into(),
            Self::Collection => NOTE_COLLECTION.into(),
        }
    }
}

/// Loads the program that a trigger without its own walk needs, if there is one.
pub fn load_helper(object: &mut Ebpf, trigger: Trigger) -> Result<(), SamplerError> {
    match trigger {
        Trigger::Native => load(object, NOTE_RETURN).map(drop),
        Trigger::Collection => load_part(object, NOTE_COLLECTION, "COLLECTION_PARTS", 0),
        _ => Ok(()),
    }
}

/// Loads the programs that walk a stack for one trigger.
pub fn load_family(object: &mut Ebpf, family: &str, driver: Driver) -> Result<(), SamplerError> {
    load(object, &driver.entry(family))?;
    if driver == Driver::Loop {
        return Ok(());
    }
    for (index, part) in [(TAIL_CONTEXT, "context"), (TAIL_WALK, "walk"), (TAIL_FINISH, "finish")] {
        load_part(
            object,
            &format!("{family}_{part}"),
            &format!("{}_PARTS", family.to_uppercase()),
            index,
        )?;
    }
    Ok(())
}

/// Loads a program that tail calls reach through an array.
fn load_part(object: &mut Ebpf, name: &str, array: &str, index: u32) -> Result<(), SamplerError> {
    let fd = load(object, name)?.fd().map_err(SamplerError::from_aya)?;
    let fd = fd.try_clone().map_err(SamplerError::from_aya)?;
    // The kernel empties the array when its last descriptor closes, so it stays in `object`.
    let map = object.map_mut(array).ok_or_else(|| missing(array))?;
    let set = ProgramArray::try_from(map).and_then(|mut array| array.set(index, &fd, 0));
    set.map_err(SamplerError::from_aya)
}

pub fn load<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a Program, SamplerError> {
    let program = object.program_mut(name).ok_or_else(|| missing(name))?;
    let loaded = match program {
        Program::PerfEvent(it) => it.load(),
        Program::RawTracePoint(it) => it.load(),
        Program::KProbe(it) => it.load(),
        Program::TracePoint(it) => it.load(),
        Program::UProbe(it) => it.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    };
    loaded.map(|()| &*program).map_err(SamplerError::from_aya)
}

pub fn program<'a, T>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut T, SamplerError>
where
    &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    object
        .program_mut(name)
        .ok_or_else(|| missing(name))?
        .try_into()
        .map_err(SamplerError::from_aya)
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection, ObjectSymbol};

    /// Before Linux 6.0, aarch64 refuses a program with both tail calls and function calls.
    #[test]
    fn the_tail_call_programs_call_no_functions() {
        let object = aya::include_bytes_aligned!("../../bpf/aarch64.o");
        let file = object::read::elf::ElfFile64::<object::Endianness>::parse(object).unwrap();
        let calls_in = |name: &str, source: u8| {
            let symbol = file.symbol_by_name(name).unwrap();
            let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            let code = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
            code.chunks(8).filter(|instruction| instruction[..2] == [0x85, source << 4]).count()
        };
        let (helper, function) = (0, 1);
        assert_eq!(calls_in(super::NOTE_COLLECTION, function), 0);
        for family in ["timer", "switch", "kprobe", "release", "allocation", "perf", "traced"] {
            for program in
                ["first", "context", "walk", "finish"].map(|part| format!("{family}_{part}"))
            {
                assert_ne!(calls_in(&program, helper), 0);
                assert_eq!(calls_in(&program, function), 0, "{program}");
            }
        }
    }
}
