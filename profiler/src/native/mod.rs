//! Code that the JVM did not generate: libraries, the vDSO and the kernel.

mod address_space;
mod eh_frame;
mod elf;
mod kernel;
mod libraries;
mod library;
mod stored;
mod symbols;
#[cfg(test)]
mod tests;

pub use self::{
    address_space::{AddressSpace, Change},
    elf::ElfFile,
    kernel::KernelSymbols,
    libraries::Libraries,
    library::Library,
    symbols::SymbolSource,
};
