//! Reads a set that `ConcurrentHashMap.newKeySet` has made, while the JVM goes on changing it.

use std::iter::successors;

use super::objects::Objects;

const MAX_COUNTER_CELLS: u32 = 1024;
const MAX_BIN_LENGTH: usize = 1024;

pub struct ConcurrentSet {
    table: u64,
    slots: u32,
    pub size: u64,
}

impl ConcurrentSet {
    /// `None` for an empty one, too.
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

    /// About `count` members, and how many each stands for. They are neighbours from a random place
    /// on, which is a fair draw since a hash has placed them.
    pub fn draw(&self, objects: &Objects<'_>, count: usize, max_slots: u32) -> (Vec<u64>, f64) {
        let (first, slots) = (fastrand::u32(..self.slots), self.slots.min(max_slots));
        let mut members = Vec::new();
        for index in (first..first + slots).map(|index| index % self.slots) {
            let Some(bin) = objects.element(self.table, index) else { continue };
            // A bin that has become a tree still has a list.
            let head = objects.reference(bin, "first").unwrap_or(bin);
            let nodes = successors(Some(head), |node| objects.reference(*node, "next"));
            members
                .extend(nodes.take(MAX_BIN_LENGTH).filter_map(|it| objects.reference(it, "key")));
            if members.len() >= count {
                break;
            }
        }
        // A table never shrinks, so it can be too empty to find enough in.
        let stands_for = if members.len() < count && slots < self.slots {
            f64::from(self.slots / slots)
        } else {
            (self.size as f64 / members.len().max(1) as f64).max(1.0)
        };
        (members, stands_for)
    }
}
