//! Derives stacks from those of waits: with the lock's class as the leaf, or with a marker.

use foldhash::HashMap;
use jprof_model::{
    Pid,
    frames::{
        Kind, Location, PINNED, STALE_CODE, StackTable, Thread, UNKNOWN_HOLDER, UNKNOWN_LOCK,
    },
};

use super::{AwaitedLock, Holder};
use crate::unwind::symbolize::NamedStack;

const UNKNOWN_HOLDER_THREAD: &str = "unknown holder";

/// Each map caches the indices of what has been added to the table already.
#[derive(Default)]
pub struct Stacks {
    markers: HashMap<&'static str, u32>,
    pinned: HashMap<u32, u32>,
    /// By the stack, if there is one, and the lock's class.
    under_lock: HashMap<(Option<u32>, u32), u32>,
    unknown_threads: HashMap<Pid, u32>,
}

impl Stacks {
    /// Returns a stack with the marker of a pinned virtual thread, just on the leaf side of its
    /// Java frames.
    pub fn pinned(&mut self, table: &mut StackTable, stack: u32) -> u32 {
        let marker = self.marker(table, PINNED);
        *self.pinned.entry(stack).or_insert_with(|| {
            let mut locations = table.stacks[stack as usize].to_vec();
            locations.insert(native_depth(table, &locations), marker);
            push(&mut table.stacks, locations.into())
        })
    }

    /// Returns a stack with a lock's class as its leaf. The class takes the place of the frames of
    /// the VM and the kernel, which are the same for every lock.
    pub fn under_lock(&mut self, table: &mut StackTable, stack: u32, class: Option<u32>) -> u32 {
        self.with_leaf(table, Some(stack), class)
    }

    /// Returns a holder's thread and its stack under the lock's class. Markers stand in for what is
    /// unknown.
    pub fn of_holder(
        &mut self,
        table: &mut StackTable,
        holder: Option<Holder>,
        lock: AwaitedLock,
    ) -> NamedStack {
        let thread = match holder {
            Some(Holder::Walked(named)) => {
                return NamedStack {
                    stack: self.under_lock(table, named.stack, lock.class),
                    ..named
                };
            }
            Some(Holder::Thread(thread)) => thread,
            None => *self.unknown_threads.entry(lock.id.process).or_insert_with(|| {
                push(
                    &mut table.threads,
                    Thread { process: lock.id.process, ..Thread::named(UNKNOWN_HOLDER_THREAD) },
                )
            }),
        };
        NamedStack::plain(thread, self.with_leaf(table, None, lock.class))
    }

    fn with_leaf(&mut self, table: &mut StackTable, stack: Option<u32>, class: Option<u32>) -> u32 {
        let class = class.unwrap_or_else(|| self.marker(table, UNKNOWN_LOCK));
        let unknown = [self.marker(table, UNKNOWN_HOLDER)];
        *self.under_lock.entry((stack, class)).or_insert_with(|| {
            let locations = stack.map_or(&unknown[..], |it| &table.stacks[it as usize]);
            let locations = [&[class], &locations[native_depth(table, locations)..]].concat();
            push(&mut table.stacks, locations.into())
        })
    }

    fn marker(&mut self, table: &mut StackTable, name: &'static str) -> u32 {
        let add = || push(&mut table.locations, Location::named(name, Kind::Marker));
        *self.markers.entry(name).or_insert_with(add)
    }
}

/// Returns how many locations lie on the leaf side of the Java frames, or zero if there is no Java
/// frame.
fn native_depth(table: &StackTable, stack: &[u32]) -> usize {
    let is_java = |location: &u32| {
        let mut lines = table.locations[*location as usize].lines.iter();
        lines.any(|it| it.kind.is_java() || [PINNED, STALE_CODE].contains(&&*it.function.name))
    };
    stack.iter().position(is_java).unwrap_or(0)
}

fn push<T>(all: &mut Vec<T>, item: T) -> u32 {
    all.push(item);
    all.len() as u32 - 1
}
