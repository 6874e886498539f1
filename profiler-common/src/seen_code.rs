//! What one CPU has sampled before. Userspace must hear of other code at once, while it is there.

use bytemuck::{Pod, Zeroable};

use crate::method::{mix, slot_for};

const ENTRIES: usize = 8192;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SeenCode {
    marks: [u16; ENTRIES],
    /// Non-zero once something new has been noted.
    news: u64,
}

impl SeenCode {
    #[inline(always)]
    pub fn note(&mut self, jvm: u32, address: u64, identity: u32) {
        let key = mix(address) ^ (u64::from(jvm) << 32 | u64::from(identity));
        let mark = (mix(key) >> 32) as u16;
        let old = core::mem::replace(&mut self.marks[slot_for::<ENTRIES>(key)], mark);
        self.news |= u64::from(old ^ mark);
    }

    /// Whether anything since the last call was new.
    #[inline(always)]
    pub fn take_news(&mut self) -> bool {
        core::mem::take(&mut self.news) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_news_once_in_each_jvm_and_again_when_other_code_takes_its_place() {
        let mut seen_code = SeenCode::zeroed();
        let code = [(1, 64, 1), (1, 64, 1), (1, 128, 1), (1, 64, 1), (1, 64, 2), (2, 64, 2)];
        let news = code.map(|(jvm, address, identity)| {
            seen_code.note(jvm, address, identity);
            seen_code.take_news()
        });
        assert_eq!(news, [true, false, true, false, true, true]);
    }
}
