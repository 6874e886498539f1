//! The stack unwinder, and the types that cross between the BPF program and userspace.
//!
//! This crate is internal to jprof and has no stable API.
//!
//! Everything here also compiles to BPF, which explains its habits: state lives in large plain
//! structs that the caller owns, every function is inlined, and nothing can panic.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod arch;
pub mod code_cache;
pub mod context;
pub mod eden;
pub mod forwarding;
pub mod heap;
pub mod kernel;
pub mod layout;
pub mod lock;
pub mod loss;
pub mod memory;
pub mod method;
pub mod own_work;
pub mod probe;
pub mod record;
pub mod rule;
pub mod seen_code;
pub mod stall;
pub mod stamps;
pub mod survivor;
pub mod switch;
pub mod thinning;
pub mod tlab;
pub mod unwind;
pub mod wait;

/// Hides a value from the optimiser, which would otherwise drop a bounds check that it can prove
/// but the BPF verifier cannot.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut value = value;
        // SAFETY: the instruction changes nothing. With none, the kernel refuses the line table.
        unsafe { core::arch::asm!("{0} += 0", inout(reg) value, options(nomem, nostack)) };
        value
    };
    value
}

/// An index below `LENGTH`, a power of two, in a form that the verifier can follow.
#[inline(always)]
pub fn wrap<const LENGTH: usize>(index: usize) -> usize {
    const { assert!(LENGTH.is_power_of_two()) };
    opaque(index) & (LENGTH - 1)
}

#[cfg(feature = "user")]
mod map_types {
    use crate::{context, kernel, layout, lock, loss, probe, rule, survivor, switch, wait};

    macro_rules! plain_data {
        ($($name:ty),*) => {$(
            // SAFETY: the type derives `bytemuck::Pod`, which demands all that `aya::Pod` does.
            unsafe impl aya::Pod for $name {}
        )*};
    }
    plain_data!(
        context::Recipe,
        kernel::Settings,
        layout::JvmLayout,
        lock::Reentry,
        loss::Unsent,
        loss::UnsentKey,
        probe::BlockKey,
        rule::Chunk,
        rule::ChunkKey,
        rule::Mapping,
        rule::MappingKey,
        rule::Rule,
        survivor::FollowedObjects,
        switch::ThreadSlot,
        wait::ThreadState
    );
}
