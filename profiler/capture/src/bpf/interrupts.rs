//! The perf buffers through which a CPU interrupts itself.
//!
//! The kernel wakes the reader of a perf buffer from an interrupt, which the writing CPU sends to
//! itself. A BPF program has no other way to ask for one. Nobody waits for these buffers, so that
//! interrupt is all that a write does. A ring buffer would not do, since all CPUs share its interrupt.

use std::collections::{HashMap, hash_map::Entry};

use aya::{
    Ebpf,
    maps::{MapData, PerfEventArray, perf::PerfEventArrayBuffer},
};

use super::{SamplerError, cpus::OnlineCpu, take_map};

/// A write takes 16 bytes, so this has room for several seconds of them at the highest rate.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Interrupts {
    map: PerfEventArray<MapData>,
    buffers: HashMap<OnlineCpu, PerfEventArrayBuffer<MapData>>,
}

impl Interrupts {
    pub fn new(object: &mut Ebpf) -> Result<Self, SamplerError> {
        let mut interrupts = Self { map: take_map(object, "INTERRUPTS")?, buffers: HashMap::new() };
        interrupts.cover(&OnlineCpu::all()?).map(|()| interrupts)
    }

    /// Opens a buffer for each online CPU that has none.
    pub fn cover(&mut self, online: &[OnlineCpu]) -> Result<(), SamplerError> {
        self.buffers.retain(|cpu, _| online.contains(cpu));
        let pages = BUFFER_BYTES / rustix::param::page_size();
        for cpu in online {
            if let Entry::Vacant(place) = self.buffers.entry(*cpu) {
                place.insert(
                    self.map.open(cpu.number, Some(pages)).map_err(SamplerError::from_aya)?,
                );
            }
        }
        Ok(())
    }

    /// Empties the buffers, since a write to a full one raises no interrupt.
    pub fn clear(&mut self) {
        self.buffers.values_mut().for_each(|buffer| buffer.for_each(|_| {}));
    }
}
