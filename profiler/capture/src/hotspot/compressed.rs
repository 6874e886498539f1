//! HotSpot's UNSIGNED5 encoding, used for scopes, line tables and fields.

/// Holds the excess that is added to every byte. From JDK 20 the excess is one, so that no byte is
/// zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(u8);

impl Encoding {
    /// Chooses by version, since nothing that the JVM exports changed along with the encoding.
    pub fn of_version(version: u32) -> Self {
        Self((version >= 20).into())
    }

    pub fn stream(self, bytes: &[u8]) -> Stream<'_> {
        Stream { bytes, excess: self.0 }
    }
}

pub struct Stream<'a> {
    bytes: &'a [u8],
    excess: u8,
}

impl Stream<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        /// A byte below this ends the number.
        const CONTINUES: u8 = 192;
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excess)?) << (6 * position));
            if byte < CONTINUES {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        let zigzag = self.unsigned()?;
        Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_stored_plus_one_from_jdk_20() {
        assert_eq!(Encoding::of_version(17).stream(&[200, 3]).unsigned(), Some(200 + (3 << 6)));
        assert_eq!(Encoding::of_version(20).stream(&[200, 3]).unsigned(), Some(199 + (2 << 6)));
        assert_eq!(Encoding::of_version(20).stream(&[0]).unsigned(), None);
    }

    #[test]
    fn a_number_ends_after_five_bytes() {
        let mut stream = Encoding::of_version(8).stream(&[255, 255, 255, 255, 255, 7]);
        assert!(stream.unsigned().is_some());
        assert_eq!(stream.unsigned(), Some(7));
    }

    #[test]
    fn signed_numbers_alternate_between_positive_and_negative() {
        let mut stream = Encoding::of_version(8).stream(&[0, 1, 2, 3]);
        assert_eq!([(); 4].map(|()| stream.signed().unwrap()), [0, -1, 1, -2]);
    }
}
