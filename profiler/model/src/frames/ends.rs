//! Shortens a stack that is too deep for its destination.

/// If there are more than `most` frames, keeps `leaf` of them at the leaf end and `root` at the
/// root end, with one `mark` in between. The gap is widened to cover any marks that the stack
/// already had.
pub fn keep<T: Copy + PartialEq>(
    frames: &mut Vec<T>,
    mark: T,
    [leaf, root]: [usize; 2],
    most: usize,
) {
    if frames.len() > most {
        let start = frames.iter().position(|it| *it == mark).unwrap_or(leaf).min(leaf);
        let end = frames.iter().rposition(|it| *it == mark).map_or(0, |it| it + 1);
        frames.splice(start..end.max(frames.len() - root), [mark]);
    }
}
