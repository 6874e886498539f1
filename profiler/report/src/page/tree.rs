//! All stacks of a page as one tree, so that what they share is stored once.

use foldhash::HashMap;

use super::data::TreeColumns;

/// About 110 MB here. A browser passes over them for each selection.
pub const MAX_WHOLE_NODES: usize = 6_000_000;
const ROOT: u32 = 0;

pub struct Tree {
    /// By its parent and its frame. A parent has a lower number than its children.
    nodes: HashMap<(u32, u32), u32>,
    room: usize,
}

impl Default for Tree {
    fn default() -> Self {
        Self::with_room(MAX_WHOLE_NODES)
    }
}

impl Tree {
    pub fn with_room(room: usize) -> Self {
        Self { nodes: HashMap::default(), room }
    }

    /// The node of a stack whose frames are from the root. If there is no room for it, the error
    /// has the node of as much of it as is known.
    pub fn add(&mut self, frames: &[u32]) -> Result<u32, u32> {
        let mut node = ROOT;
        for (depth, frame) in frames.iter().enumerate() {
            match self.nodes.get(&(node, *frame)) {
                Some(known) => node = *known,
                None if self.nodes.len() < self.room => {
                    return Ok(self.extend(node, &frames[depth..]));
                }
                None => return Err(node),
            }
        }
        Ok(node)
    }

    /// Puts a stack's last frames below the part that [`Self::add`] knew. A fifth more room is kept
    /// for that, and after it only the first of `frames` is kept, below the root.
    pub fn add_abridged(&mut self, known: u32, frames: &[u32]) -> u32 {
        let found = frames.iter().try_fold(known, |node, it| self.nodes.get(&(node, *it)).copied());
        match found {
            Some(node) => node,
            None if self.nodes.len() < self.room + self.room / 5 => self.extend(known, frames),
            None => self.extend(ROOT, &frames[..1]),
        }
    }

    fn extend(&mut self, from: u32, frames: &[u32]) -> u32 {
        frames.iter().fold(from, |parent, frame| {
            let next = self.nodes.len() as u32 + 1;
            *self.nodes.entry((parent, *frame)).or_insert(next)
        })
    }

    /// Also returns each node's number in the columns.
    pub fn finish(self) -> (TreeColumns, Vec<u32>) {
        let count = self.nodes.len() + 1;
        let mut nodes = vec![(ROOT, 0); count];
        self.nodes.into_iter().for_each(|(key, node)| nodes[node as usize] = key);
        let mut sizes = vec![1; count];
        (1..count).rev().for_each(|node| sizes[nodes[node].0 as usize] += sizes[node]);

        // `free` has the place of each node's next child.
        let (mut places, mut free) = (vec![0; count], vec![1; count]);
        let (mut depths, mut frames) = (vec![0; count], vec![0; count]);
        for (node, &(parent, frame)) in nodes.iter().enumerate().skip(1) {
            let place = free[parent as usize];
            free[parent as usize] += sizes[node];
            (places[node], free[node]) = (place, place + 1);
            depths[place as usize] = depths[places[parent as usize] as usize] + 1;
            frames[place as usize] = frame;
        }
        let rises = depths.windows(2).map(|pair| pair[0] + 1 - pair[1]).collect();
        (TreeColumns { rises, frames: frames.split_off(1) }, places)
    }
}
