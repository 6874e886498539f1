//! The programs in the embedded object, and how each is loaded.

use aya::{
    Ebpf,
    maps::ProgramArray,
    programs::{Program, ProgramError},
};
use jprof_common::{
    kernel::{TAIL_CONTEXT, TAIL_FINISH, TAIL_WALK},
    record::{EVENT_ALLOCATION, EVENT_RELEASE, EVENT_SWITCH, EVENT_TIMER},
};

use super::{
    SamplerError,
    host::{self, Driver},
    missing,
};

/// What makes the kernel take a sample. Each has its own programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Timer,
    Switch,
    /// Comes only with switches.
    Release,
    Allocation,
}

impl Trigger {
    pub const ALL: [Self; 4] = [Self::Timer, Self::Switch, Self::Release, Self::Allocation];

    /// What its samples carry in their header.
    pub fn code(self) -> u8 {
        match self {
            Self::Timer => EVENT_TIMER,
            Self::Switch => EVENT_SWITCH,
            Self::Release => EVENT_RELEASE,
            Self::Allocation => EVENT_ALLOCATION,
        }
    }

    /// Whether this kernel has it.
    pub fn check(self) -> Result<(), SamplerError> {
        match self {
            Self::Timer | Self::Switch | Self::Release => Ok(()),
            Self::Allocation => host::check_probes(),
        }
    }

    /// What the names of its programs begin with.
    pub fn family(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Switch => "switch",
            Self::Release => "release",
            Self::Allocation => "allocation",
        }
    }
}

/// Loads the programs that walk a stack for one trigger.
pub fn load_family(object: &mut Ebpf, family: &str, driver: Driver) -> Result<(), SamplerError> {
    load(object, &driver.entry(family))?;
    if driver == Driver::Loop {
        return Ok(());
    }
    for (index, part) in [(TAIL_CONTEXT, "context"), (TAIL_WALK, "walk"), (TAIL_FINISH, "finish")] {
        let fd = load(object, &format!("{family}_{part}"))?.fd().map_err(SamplerError::from_aya)?;
        let fd = fd.try_clone().map_err(SamplerError::from_aya)?;
        // The kernel empties the array when its last descriptor closes, so it stays in `object`.
        let name = format!("{}_PARTS", family.to_uppercase());
        let map = object.map_mut(&name).ok_or_else(|| missing(&name))?;
        let set = ProgramArray::try_from(map).and_then(|mut array| array.set(index, &fd, 0));
        set.map_err(SamplerError::from_aya)?;
    }
    Ok(())
}

pub fn load<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a Program, SamplerError> {
    let program = object.program_mut(name).ok_or_else(|| missing(name))?;
    let loaded = match program {
        Program::PerfEvent(it) => it.load(),
        Program::RawTracePoint(it) => it.load(),
        Program::KProbe(it) => it.load(),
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

    use super::Trigger;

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
        for family in Trigger::ALL.map(Trigger::family).into_iter().chain(["kprobe"]) {
            for program in
                ["first", "context", "walk", "finish"].map(|part| format!("{family}_{part}"))
            {
                assert_ne!(calls_in(&program, helper), 0);
                assert_eq!(calls_in(&program, function), 0, "{program}");
            }
        }
    }
}
