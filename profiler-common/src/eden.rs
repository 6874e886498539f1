//! Reads what generated code has just taken from eden, out of the registers at a watchpoint.
//!
//! On JDK 8, under Parallel, Serial and CMS, C1's stubs refill a TLAB without calling the VM, and
//! both they and the interpreter put single objects in eden. Each does so by a compare-and-swap on
//! eden's top, with the old top in rax. Which registers add up to the new top tells them apart, and
//! none do if the swap has failed.

/// The registers of x86-64 just after the swap.
#[derive(Clone, Copy, Default)]
pub struct SwapRegisters {
    pub rax: u64,
    pub rbx: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
}

/// The memory begins at rax. If it is a TLAB and the class an array's, rbx has the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken {
    pub bytes: u64,
    /// The `Klass*` of the object that needed it.
    pub class: u64,
    pub is_tlab: bool,
}

impl SwapRegisters {
    #[inline(always)]
    pub fn taken(&self) -> Option<Taken> {
        let Self { rax, rbx, rcx, rdx, rsi } = *self;
        let (bytes, class, is_tlab) = if rsi == rax.wrapping_add(rcx) {
            (rcx, rdx, true)
        } else if rbx == rax.wrapping_add(rcx) {
            // C1's stub for instances.
            (rcx, rdx, false)
        } else if rcx == rax.wrapping_add(rsi) {
            // C1's stub for arrays.
            (rsi, rdx, false)
        } else if rbx == rax.wrapping_add(rdx) {
            // The interpreter's `new`.
            (rdx, rsi, false)
        } else {
            return None;
        };
        Some(Taken { bytes, class, is_tlab })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_that_has_failed_takes_nothing() {
        const CLASS: u64 = 0x7_c000_0798;
        let refill = SwapRegisters { rax: 0x8000, rbx: 9, rcx: 0x400, rdx: CLASS, rsi: 0x8400 };
        assert_eq!(refill.taken(), Some(Taken { bytes: 0x400, class: CLASS, is_tlab: true }));
        assert_eq!(SwapRegisters { rax: 0x9000, ..refill }.taken(), None);
    }
}
