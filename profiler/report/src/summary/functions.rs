//! Adds up the self and total weight of each function.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use jprof_model::frames::{Kind, Location};

use crate::{
    filter::THREADS_WITHOUT_JAVA,
    profile::{Profile, Sum},
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// The sum of the stacks that end in the function.
    pub own: Sum,
    /// The sum of the stacks that have the function anywhere.
    pub total: Sum,
    pub is_java: bool,
}

pub fn times(profile: &Profile) -> IndexMap<&str, Times, RandomState> {
    let mut times: IndexMap<&str, Times, RandomState> = IndexMap::default();
    let mut frames = Vec::new();
    for Location { lines, .. } in &profile.locations {
        frames.push(Vec::from_iter(lines.iter().map(|line| {
            let entry = times.entry(&line.function.name);
            let index = entry.index();
            entry.or_default().is_java |= line.kind.is_java();
            (index, line.kind)
        })));
    }
    let has_java = times.values().any(|it| it.is_java);
    let mut without_java = Sum::default();
    let mut counted_in = vec![usize::MAX; times.len()];
    for (number, stack) in profile.stacks.iter().enumerate() {
        let frames = stack.locations.iter().flat_map(|it| &frames[*it as usize]);
        let find = |test: fn(Kind) -> bool| frames.clone().position(|(_, kind)| test(*kind));
        if profile.event.has_states()
            && has_java
            && find(|kind| kind.is_java() || kind == Kind::Marker).is_none()
        {
            without_java += stack.sum;
            continue;
        }
        // Every wait ends in the scheduler, which tells a reader nothing. So for events with waits,
        // the innermost Java frame counts as the leaf, or else the innermost outside the kernel.
        let leaf = || find(Kind::is_java).or_else(|| find(|kind| kind != Kind::Kernel));
        let leaf = profile.event.has_states().then(leaf).flatten().unwrap_or(0);
        for (depth, (function, kind)) in frames.skip(leaf).enumerate() {
            if depth == 0 {
                times[*function].own += stack.sum;
            }
            // A recursive method counts once.
            if (depth == 0 || *kind != Kind::Marker)
                && std::mem::replace(&mut counted_in[*function], number) != number
            {
                times[*function].total += stack.sum;
            }
        }
    }
    times.insert(
        THREADS_WITHOUT_JAVA,
        Times { own: without_java, total: without_java, is_java: false },
    );
    times.retain(|_, times| times.total.weight != 0);
    times
}
