//! Reads a set that `ConcurrentHashMap.newKeySet` has made, while the JVM goes on changing it.

use std::iter::successors;

use super::objects::Objects;

const MAX_COUNTER_CELLS: u32 = 1024;
/// Sampling visits at most this many nodes for each member that it wants, plus this many again.
const NODES_PER_MEMBER: usize = 16;
/// A block has at most this many slots, so that one read fetches it.
const MAX_BLOCK_SLOTS: u32 = 256;
/// No bucket of a sound table comes near this.
const MAX_NODES_IN_BUCKET: usize = 64;
/// The hash of the node that stands in for a bucket which has moved to a larger table.
const FORWARDING_HASH: i32 = -1;
/// The hash of the node at the root of a bucket that has become a tree.
const TREE_HASH: i32 = -2;

pub struct ConcurrentSet {
    table: u64,
    slots: u32,
    pub size: u64,
}

impl ConcurrentSet {
    /// Returns `None` if the set is empty or cannot be read.
    pub fn read(objects: &Objects<'_>, set: u64) -> Option<Self> {
        let map = objects.reference(set, "map")?;
        let table = objects.reference(map, "table")?;
        // Threads that add at the same time count in cells of their own.
        let cells = objects.reference(map, "counterCells").into_iter().flat_map(|cells| {
            let indices = 0..objects.length(cells).unwrap_or(0).min(MAX_COUNTER_CELLS);
            indices.filter_map(move |index| objects.value(objects.element(cells, index)?, "value"))
        });
        let size = cells.fold(objects.value(map, "baseCount")?, i64::wrapping_add);
        let slots = objects.length(table).filter(|slots| slots.is_power_of_two())?;
        // The table grows before it is full.
        (1..=2 * i64::from(slots)).contains(&size).then_some(Self {
            table,
            slots,
            size: size as u64,
        })
    }

    /// Returns a random sample of about `count` members, and the number of members that each stands
    /// for. A virtual thread's hash is its id, so neighbours in the table are alike. Each member is
    /// therefore taken from a different block of the table.
    pub fn sample(
        &self,
        objects: &Objects<'_>,
        count: usize,
        max_blocks: usize,
    ) -> (Vec<u64>, f64) {
        // A table never shrinks. A block has about one member, however empty the table is.
        let block_slots = (u64::from(self.slots) / self.size)
            .clamp(1, MAX_BLOCK_SLOTS.into())
            .next_power_of_two() as u32;
        let blocks = self.slots / block_slots;
        // The number of blocks is a power of two, so an odd step visits each block once.
        let (first, step) = (fastrand::u32(..), fastrand::u32(..) | 1);
        let visits = max_blocks.min(blocks as usize) as u32;
        let mut members = Vec::new();
        let mut nodes_left = (count + 1) * NODES_PER_MEMBER;
        for visit in 0..visits {
            let start = first.wrapping_add(visit.wrapping_mul(step)) % blocks * block_slots;
            for bin in (start..start + block_slots).filter_map(|it| objects.element(self.table, it))
            {
                // A bin that has become a tree still has a list.
                let head = objects.reference(bin, "first").unwrap_or(bin);
                for node in
                    successors(Some(head), |node| objects.reference(*node, "next")).take(nodes_left)
                {
                    members.extend(objects.reference(node, "key"));
                    nodes_left -= 1;
                }
            }
            if members.len() >= count || nodes_left == 0 {
                break;
            }
        }
        let stands_for = if members.len() < count && visits < blocks {
            f64::from(blocks) / f64::from(visits)
        } else {
            (self.size as f64 / members.len().max(1) as f64).max(1.0)
        };
        (members, stands_for)
    }
}

/// The hash table of a set, for finding members by their hash.
#[derive(Clone, Copy)]
pub struct Buckets {
    table: u64,
    pub count: u32,
}

impl Buckets {
    /// Returns `None` if the set has never had a member, or cannot be read.
    pub fn read(objects: &Objects<'_>, set: u64) -> Option<Self> {
        let map = objects.newest_copy(objects.reference(set, "map")?);
        Self::of_table(objects, objects.reference(map, "table")?)
    }

    fn of_table(objects: &Objects<'_>, table: u64) -> Option<Self> {
        let table = objects.newest_copy(table);
        Some(Self { table, count: objects.length(table).filter(|it| it.is_power_of_two())? })
    }

    /// Returns the first node of the bucket for `hash`, or `None` if the bucket is empty.
    pub fn first_node(&self, objects: &Objects<'_>, hash: u32) -> Option<u64> {
        objects.element(self.table, hash & (self.count - 1))
    }

    /// Returns the hash and the object of each member in the bucket for `hash`, in order. Returns
    /// `None` if the bucket cannot be read.
    pub fn members(&self, objects: &Objects<'_>, hash: u32) -> Option<Vec<(u32, u64)>> {
        let mut members = Vec::new();
        let mut next = self.first_node(objects, hash);
        for _ in 0..MAX_NODES_IN_BUCKET {
            let Some(node) = next.map(|it| objects.newest_copy(it)) else { return Some(members) };
            next = match objects.value(node, "hash")? {
                FORWARDING_HASH => {
                    let larger = Self::of_table(objects, objects.reference(node, "nextTable")?)?;
                    larger.first_node(objects, hash)
                }
                TREE_HASH => objects.reference(node, "first"),
                own => {
                    members.push((own as u32, objects.reference(node, "key")?));
                    objects.reference(node, "next")
                }
            };
        }
        None
    }
}
