//! A stack that is too deep to keep whole is cut to its leaf end, [`Frame::LEFT_OUT`], and its root
//! end.

use std::borrow::Cow;

use jprof_common::record::{END_FRAMES, Frame, MAX_FRAMES};
use jprof_model::frames::ends::keep;

/// Returns the frames of a walk of this depth, leaf first. Past [`MAX_FRAMES`], a walk has written
/// its frames round a ring in `places`.
pub fn in_order(places: &[Frame], depth: usize) -> Cow<'_, [Frame]> {
    if depth <= MAX_FRAMES {
        return places[..depth].into();
    }
    let root_end = (depth - END_FRAMES..depth).map(|depth| places[Frame::index(depth as u32)]);
    places[..END_FRAMES].iter().copied().chain([Frame::LEFT_OUT]).chain(root_end).collect()
}

/// Returns the frames from the depth `start` on. `frames` come from a walk of `depth`, and may lack
/// their middle.
pub fn from_depth(frames: &[Frame], depth: usize, start: usize) -> &[Frame] {
    let index = match start <= END_FRAMES || depth <= MAX_FRAMES {
        true => start,
        false => (start + frames.len()).saturating_sub(depth).max(END_FRAMES),
    };
    frames.get(index..).unwrap_or_default()
}

/// Cuts the middle out of a stack that was put together from several walks, if it is too deep.
pub fn shorten(frames: &mut Vec<Frame>) {
    keep(frames, Frame::LEFT_OUT, [END_FRAMES; 2], MAX_FRAMES);
}

#[cfg(test)]
mod tests {
    use jprof_common::record::FrameKind;

    use super::*;

    fn frame(depth: usize) -> Frame {
        Frame::new(FrameKind::Compiled, depth as u64, 1, 0)
    }

    fn walked(depth: usize) -> Vec<Frame> {
        let mut places = vec![Frame::default(); MAX_FRAMES];
        (0..depth).for_each(|it| places[Frame::index(it as u32)] = frame(it));
        in_order(&places, depth).into()
    }

    #[test]
    fn a_walk_keeps_all_frames_or_both_ends() {
        for depth in [0, 1, 1024, 1025, 2048, 2049, 3072, 5000, 16_384] {
            let mut whole = Vec::from_iter((0..depth).map(frame));
            shorten(&mut whole);
            assert_eq!(whole.len(), depth.min(MAX_FRAMES + 1));
            assert_eq!(whole.last().copied(), depth.checked_sub(1).map(frame));
            assert_eq!(walked(depth), whole);
        }
    }

    #[test]
    fn a_second_walk_joins_the_first_at_any_depth() {
        for depth in [1500, 2049, 5000] {
            for start in [0, 5, 1024, 1025, 1400, depth - 3, depth] {
                let mut joined = walked(start);
                joined.extend(from_depth(&walked(depth), depth, start));
                shorten(&mut joined);
                assert_eq!(joined, walked(depth), "{start} of {depth}");
            }
        }
    }
}
