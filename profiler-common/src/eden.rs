//! Works out, from the registers at a watchpoint, what generated code has just allocated in eden.
//!
//! On JDK 8, under Parallel, Serial and CMS, C1's stubs refill a TLAB without calling the VM, and
//! both those stubs and the interpreter put single objects in eden. Each allocates by a
//! compare-and-swap on eden's top, with the old top in rax. Each keeps the size and the new top in
//! different registers, so the registers that add up show which code it was. If the swap has
//! failed, none add up.

/// The registers of x86-64 just after the swap.
#[derive(Clone, Copy, Default)]
pub struct SwapRegisters {
    pub rax: u64,
    pub rbx: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
}

/// Memory that was allocated in eden, starting at rax. If it is a TLAB and `class` is an array
/// class, rbx holds the array's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EdenAllocation {
    pub bytes: u64,
    /// The `Klass*` of the object that the memory was needed for.
    pub class: u64,
    pub is_tlab: bool,
}

impl SwapRegisters {
    /// Returns what was allocated, or `None` if the swap has failed.
    #[inline(always)]
    pub fn allocation(&self) -> Option<EdenAllocation> {
        let Self { rax, rbx, rcx, rdx, rsi } = *self;
        let (bytes, class, is_tlab) = if rsi == rax.wrapping_add(rcx) {
            (rcx, rdx, true)
        } else if rbx == rax.wrapping_add(rcx) {
            // This is C1's stub for instances.
            (rcx, rdx, false)
        } else if rcx == rax.wrapping_add(rsi) {
            // This is C1's stub for arrays.
            (rsi, rdx, false)
        } else if rbx == rax.wrapping_add(rdx) {
            // This is the interpreter's `new`.
            (rdx, rsi, false)
        } else {
            return None;
        };
        Some(EdenAllocation { bytes, class, is_tlab })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_swap_on_the_top_of_eden_is_not_an_allocation() {
        const CLASS: u64 = 0x7_c000_0798;
        let refill = SwapRegisters { rax: 0x8000, rbx: 9, rcx: 0x400, rdx: CLASS, rsi: 0x8400 };
        assert_eq!(
            refill.allocation(),
            Some(EdenAllocation { bytes: 0x400, class: CLASS, is_tlab: true })
        );
        assert_eq!(SwapRegisters { rax: 0x9000, ..refill }.allocation(), None);
    }
}
