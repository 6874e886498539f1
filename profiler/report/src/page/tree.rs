//! Holds all stacks of a page as one tree, so that their common beginnings are stored once.

use foldhash::HashMap;

use super::data::TreeColumns;

/// New stacks are kept whole until the tree has this many nodes, which take about 110 MB in jprof.
/// The browser passes over all nodes for each selection.
pub const MAX_WHOLE_NODES: usize = 6_000_000;
const ROOT: u32 = 0;

pub struct Tree {
    /// The number of each node, keyed by its parent and its frame. A parent has a lower number than
    /// its children.
    nodes: HashMap<(u32, u32), u32>,
    max_nodes: usize,
}

impl Default for Tree {
    fn default() -> Self {
        Self::with_max_nodes(MAX_WHOLE_NODES)
    }
}

impl Tree {
    pub fn with_max_nodes(max_nodes: usize) -> Self {
        Self { nodes: HashMap::default(), max_nodes }
    }

    /// Adds a stack whose frames run from the root, and returns its node. If the tree is full, the
    /// error has the node of the longest beginning of the stack that the tree already has.
    pub fn add(&mut self, frames: &[u32]) -> Result<u32, u32> {
        let mut node = ROOT;
        for (depth, frame) in frames.iter().enumerate() {
            match self.nodes.get(&(node, *frame)) {
                Some(known) => node = *known,
                None if self.nodes.len() < self.max_nodes => {
                    return Ok(self.extend(node, &frames[depth..]));
                }
                None => return Err(node),
            }
        }
        Ok(node)
    }

    /// Puts a stack's last frames below the node that [`Self::add`] returned as its error. The tree
    /// may grow by another fifth for such stacks. After that, only the first of `frames` is kept,
    /// directly below the root.
    pub fn add_abridged(&mut self, known: u32, frames: &[u32]) -> u32 {
        let found = frames.iter().try_fold(known, |node, it| self.nodes.get(&(node, *it)).copied());
        match found {
            Some(node) => node,
            None if self.nodes.len() < self.max_nodes + self.max_nodes / 5 => {
                self.extend(known, frames)
            }
            None => self.extend(ROOT, &frames[..1]),
        }
    }

    fn extend(&mut self, from: u32, frames: &[u32]) -> u32 {
        frames.iter().fold(from, |parent, frame| {
            let next = self.nodes.len() as u32 + 1;
            *self.nodes.entry((parent, *frame)).or_insert(next)
        })
    }

    /// Puts the nodes in depth-first order. Returns the columns, and each node's number in them.
    pub fn finish(self) -> (TreeColumns, Vec<u32>) {
        let count = self.nodes.len() + 1;
        let mut nodes = vec![(ROOT, 0); count];
        self.nodes.into_iter().for_each(|(key, node)| nodes[node as usize] = key);
        let mut sizes = vec![1; count];
        (1..count).rev().for_each(|node| sizes[nodes[node].0 as usize] += sizes[node]);

        // `places` has each node's number in depth-first order, and `next_child` has the number
        // that its next child gets.
        let mut places = vec![0; count];
        let mut next_child = vec![1; count];
        let mut depths = vec![0; count];
        let mut frames = vec![0; count];
        for (node, &(parent, frame)) in nodes.iter().enumerate().skip(1) {
            let place = next_child[parent as usize];
            next_child[parent as usize] += sizes[node];
            places[node] = place;
            next_child[node] = place + 1;
            depths[place as usize] = depths[places[parent as usize] as usize] + 1;
            frames[place as usize] = frame;
        }
        let rises = depths.windows(2).map(|pair| pair[0] + 1 - pair[1]).collect();
        (TreeColumns { rises, frames: frames.split_off(1) }, places)
    }
}
