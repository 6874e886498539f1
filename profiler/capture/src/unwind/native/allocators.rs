//! Finds `malloc`, `mmap` and their relatives in a process, and the cheapest place to probe each.

use std::fs::File;

use iced_x86::{Code, Decoder, FlowControl, InstructionInfoFactory, OpAccess, Register};
use jprof_common::probe::Role;

use crate::target::{
    elf::ElfFile,
    process::{Image, Process, Region},
};

/// The functions to probe. The ones that free come first, so that no block is followed before its
/// release can be seen.
const FUNCTIONS: [(&str, Role); 18] = [
    ("free", Role::FREE),
    ("free_sized", Role::FREE),
    ("free_aligned_sized", Role::FREE),
    ("dallocx", Role::FREE),
    ("sdallocx", Role::FREE),
    ("munmap", Role::MUNMAP),
    ("realloc", Role::REALLOC),
    ("rallocx", Role::REALLOC),
    ("malloc", Role::MALLOC),
    ("mallocx", Role::MALLOC),
    ("valloc", Role::MALLOC),
    ("calloc", Role::CALLOC),
    ("memalign", Role::MEMALIGN),
    ("aligned_alloc", Role::MEMALIGN),
    ("posix_memalign", Role::POSIX_MEMALIGN),
    ("mremap", Role::MREMAP),
    ("mmap64", Role::MMAP),
    ("mmap", Role::MMAP),
];
const OPERATOR_NEW: &str = "_Znwm";
const SEARCHED_BYTES: usize = 96;

/// A library that has a `malloc`.
pub struct Allocator {
    pub library: File,
    pub region: Region,
    /// The role of each of its functions, with the address to probe.
    pub functions: Vec<(Role, u64)>,
    /// Whether the library defines `operator new`, in which case C++ gets memory from it without
    /// calling `malloc`.
    pub has_own_new: bool,
}

impl Allocator {
    /// Finds the allocators of a process: the C library, and any that is preloaded.
    pub fn all_in(process: &Process) -> Vec<Self> {
        let regions = process.executable_regions().unwrap_or_default();
        regions.into_iter().filter_map(|region| Self::read(process, region)).collect()
    }

    fn read(process: &Process, region: Region) -> Option<Self> {
        let library = process.open_mapped(&region).ok()?;
        let file = ElfFile::new(library.try_clone().ok()?)?;
        let (exports, bias) = (file.exports(""), file.headers().load_bias(&region)?);
        let start_of = |name: &str| {
            let start = exports.get(name)?.wrapping_add(bias);
            (region.start..region.end).contains(&start).then_some(start)
        };
        start_of("malloc")?;
        let place = |(name, role): (&str, Role)| {
            let start = start_of(name)?;
            let code = file.bytes(start.wrapping_sub(region.bias()), SEARCHED_BYTES);
            let offset = cfg!(target_arch = "x86_64").then(|| quick_place(&code, role)).flatten();
            Some((role, start + offset.unwrap_or(0)))
        };
        let of_musl = region.is_musl().then_some(("pthread_create", Role::CREATE_THREAD));
        let functions = of_musl.into_iter().chain(FUNCTIONS).filter_map(place).collect();
        Some(Self { has_own_new: start_of(OPERATOR_NEW).is_some(), library, functions, region })
    }
}

/// Returns the offset of the first push or branch in x86-64 code, if the arguments and the stack
/// are still as the caller left them there. Under a probe the kernel emulates those instructions
/// and single-steps all others, which under a hypervisor costs ten times as much.
fn quick_place(code: &[u8], role: Role) -> Option<u64> {
    let arguments = match role {
        Role::FREE | Role::MALLOC => 1,
        Role::POSIX_MEMALIGN | Role::MREMAP => 3,
        Role::MMAP => 4,
        _ => 2,
    };
    let kept =
        [Register::RSP, Register::RBP, Register::RDI, Register::RSI, Register::RDX, Register::RCX];
    let mut details = InstructionInfoFactory::new();
    for instruction in Decoder::new(64, code, 0) {
        if instruction.code() == Code::Push_r64
            || instruction.is_jcc_short_or_near()
            || instruction.is_jmp_short_or_near()
        {
            return Some(instruction.ip());
        }
        let mut used = details.info(&instruction).used_registers().iter();
        let changes_one = used.any(|it| {
            ![OpAccess::Read, OpAccess::CondRead].contains(&it.access())
                && kept[..2 + arguments].contains(&it.register().full_register())
        });
        if changes_one || instruction.flow_control() != FlowControl::Next {
            return None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_moves_to_a_push_or_a_branch_only_while_nothing_it_needs_has_changed() {
        let (test_rdi, je, push, endbr) =
            (&[0x48, 0x85, 0xff][..], &[0x74, 9][..], &[0x55][..], &[0xf3, 0x0f, 0x1e, 0xfa][..]);
        let (mov_esi, sub_rsp, ret) = (&[0x89, 0xfe][..], &[0x48, 0x83, 0xec, 8][..], &[0xc3][..]);
        for (code, role, offset) in [
            ([push, je], Role::MALLOC, Some(0)),
            ([test_rdi, je], Role::FREE, Some(3)),
            ([endbr, push], Role::MALLOC, Some(4)),
            ([mov_esi, je], Role::MALLOC, Some(2)),
            ([mov_esi, je], Role::CALLOC, None),
            ([sub_rsp, je], Role::MALLOC, None),
            ([ret, push], Role::FREE, None),
        ] {
            assert_eq!(quick_place(&code.concat(), role), offset, "{code:x?}");
        }
    }
}
