//! Decodes the contents of Java strings.

/// Decodes the array of a `java.lang.String`, which is either UTF-16 or Latin-1.
pub fn decode_string(bytes: &[u8], is_utf16: bool) -> String {
    if is_utf16 {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
        String::from_utf16_lossy(&units)
    } else {
        bytes.iter().copied().map(char::from).collect()
    }
}
