//! How large the maps are made. The kernel allocates them whole, whether they fill or not.

const MAX_JVMS: u32 = 1024;
/// More CPUs run more JVMs, and so more code that needs rules.
const CHUNKS_A_CPU: u32 = 512;
/// The map has room for this many seconds of samples, each of which needs about one new chunk of
/// rules. A chunk that stays unused for longer may be evicted, since an occasional second walk
/// costs less than its memory.
const CHUNK_SECONDS: u32 = 40;
/// The size of the record of a deep stack.
const SAMPLE_BYTES: u64 = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct Sizes {
    pub jvms: u32,
    pub chunks: u32,
    pub ring_bytes: u32,
}

impl Sizes {
    /// Only a recording with just the timer gets the smallest maps, since the rates of other
    /// events, and of their copies of stacks, do not follow `frequency`.
    pub fn new(cpus: u32, frequency: u32, jvms: Option<u32>, has_only_timer: bool) -> Self {
        let jvms = jvms.unwrap_or(MAX_JVMS).min(MAX_JVMS);
        let in_use = match has_only_timer {
            true => jvms.saturating_mul(frequency).saturating_mul(CHUNK_SECONDS),
            false => u32::MAX,
        };
        let quarter_second = u64::from(cpus) * u64::from(frequency.max(64)) * SAMPLE_BYTES / 4;
        let least_bytes = if has_only_timer { 2 << 20 } else { 4 << 20 };
        Self {
            jvms,
            chunks: (cpus * CHUNKS_A_CPU).clamp(in_use.clamp(4096, 16_384), 131_072),
            ring_bytes: quarter_second.clamp(least_bytes, 128 << 20).next_power_of_two() as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Sizes;

    #[test]
    fn one_jvm_takes_little_and_a_large_node_has_room() {
        let one = Sizes { jvms: 1, chunks: 4096, ring_bytes: 2 << 20 };
        assert_eq!(Sizes::new(2, 99, Some(1), true), one);
        let node = Sizes { jvms: 1024, chunks: 98_304, ring_bytes: 16 << 20 };
        assert_eq!(Sizes::new(192, 19, None, true), node);
    }
}
