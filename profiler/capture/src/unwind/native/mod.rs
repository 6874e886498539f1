//! Code that the JVM did not generate: libraries, the vDSO and the kernel.

mod address_space;
mod allocators;
mod eh_frame;
mod kernel;
mod libraries;
mod library;
mod stored;
#[cfg(test)]
mod tests;

pub use self::{
    address_space::{AddressSpace, Change},
    allocators::Allocator,
    kernel::KernelSymbols,
    libraries::Libraries,
    library::{Library, SymbolsKey},
};
