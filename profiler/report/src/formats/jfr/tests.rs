use super::encoding::{Encoder, HEADER_BYTES, Header, METADATA_EVENT};

/// Returns a chunk whose metadata nests 100,000 nodes inside each other.
pub fn nested_types() -> Vec<u8> {
    let mut body = Encoder::default();
    body.event(METADATA_EVENT, |fields| {
        fields.numbers(&[0, 0, 0, 1]).text("root").numbers(&[0, 0, 1].repeat(100_000));
    });
    let (size, offset) = ((HEADER_BYTES + body.0.len()) as u64, HEADER_BYTES as u64);
    let header = Header {
        size,
        pools: offset,
        metadata: offset,
        start: 1,
        duration: 1,
        start_ticks: 0,
        ticks_a_second: 1,
    };
    [header.bytes(), body.0].concat()
}

#[test]
fn the_usual_source_file_is_that_of_the_outermost_class() {
    assert_eq!(
        ["a/B$C$1", "B", "a$b/C"].map(super::usual_source),
        ["a/B.java", "B.java", "a$b/C.java"]
    );
}
