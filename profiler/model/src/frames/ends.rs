//! Shortens a stack that is too deep for its destination.

/// Of over `most` frames, keeps so many at each end, with one `mark` between them. That takes
/// in any marks that there were.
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
