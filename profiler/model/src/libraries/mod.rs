//! What jprof knows of Java runtimes and libraries, from the names of their methods.

pub mod idle;
pub mod origin;
