//! Fallible reads of another process's memory.

use bytemuck::Pod;

/// The memory of a JVM, as the kernel reads it, as another process reads it, or as it was recorded.
pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    #[inline(always)]
    fn get<T: Pod>(&self, address: u64) -> Option<T>
    where
        Self: Sized,
    {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    /// Reads the field at `offset` in the structure at `base`.
    #[inline(always)]
    fn field<T: Pod>(&self, base: u64, offset: u32) -> Option<T>
    where
        Self: Sized,
    {
        self.get(base.wrapping_add(u64::from(offset)))
    }
}

/// Returns the address that is `words` machine words away from `base`.
#[inline(always)]
pub fn slot(base: u64, words: i32) -> u64 {
    base.wrapping_add_signed(i64::from(words) * 8)
}
