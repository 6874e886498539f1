//! The decoders must end, and must not panic, whatever bytes they are given.

use jprof_common::memory::Memory;
use proptest::prelude::*;

use super::{DebugInfo, StubList, compressed::Encoding, java_fields, method};
use crate::target::process::Remote;

/// A memory that repeats its bytes throughout the address space.
struct Repeating(Vec<u8>);

impl Memory for Repeating {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let bytes = self.0.iter().cycle().skip((address % self.0.len() as u64) as usize);
        into.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        Some(())
    }
}

#[test]
fn an_absurd_length_is_refused_before_it_is_allocated() {
    assert_eq!(Remote::new(Repeating(vec![1])).bytes(0, u64::MAX), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(300))]

    #[test]
    fn decoders_end_and_make_no_more_than_they_read(
        bytes in prop::collection::vec(prop_oneof![any::<u8>(), 0..4u8, Just(0xff)], 1..400),
        version in 8..26u32,
        addresses in any::<[u64; 4]>(),
    ) {
        let encoding = Encoding::of_version(version);
        prop_assert!(method::line_table(encoding.stream(&bytes)).len() <= bytes.len());
        prop_assert!(java_fields::tabled_fields(&bytes).len() <= bytes.len());
        prop_assert!(java_fields::streamed_fields(&bytes, 0b10101).len() <= bytes.len());

        let [code_start, scopes, metadata, pc] = addresses;
        let info = DebugInfo { encoding, code_start, pc_descs: 0..bytes.len() as u64, scopes, metadata };
        let memory = Remote::new(Repeating(bytes));
        for pc in [pc, code_start, code_start.wrapping_add(i64::MAX as u64)] {
            prop_assert!(info.scopes_at(&memory, pc, true).is_none_or(|scopes| scopes.len() <= 256));
        }
        StubList::new(Some(scopes), 21).find(&memory, pc);
    }
}
