//! The profiled process as Linux shows it, and the rights that jprof needs to read it.

pub mod budget;
pub mod elf;
pub mod privileges;
pub mod process;
