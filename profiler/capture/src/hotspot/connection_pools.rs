//! Lists a JVM's HikariCP pools. Nothing leads from a waiting borrower to its pool, but each pool has
//! a periodic task in some scheduler, and that task refers to it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Jvm, Objects,
    heap::{ClassNames, Heap},
    threads,
};

const POOL: &str = "com/zaxxer/hikari/pool/HikariPool";
/// Only this many tasks of each scheduler are looked at.
const MAX_TASKS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionPool {
    pub name: Arc<str>,
    /// How many connections it has now.
    pub size: u32,
    /// The address of the object that its waiting borrowers have as their `parkBlocker`.
    pub blocker: Option<u64>,
}

pub fn connection_pools(jvm: &Jvm) -> Option<Vec<ConnectionPool>> {
    let threads = threads::list(&jvm.memory.cached(), &jvm.structs).ok()?;
    Objects::between_collections(jvm, |objects| {
        let names = ClassNames::default();
        let heap = Heap::new(objects, &names);
        let workers = threads.iter().filter_map(|it| Some(heap.task_of(heap.thread(*it)?)));
        pools_of_workers(&heap, workers)
    })
}

fn pools_of_workers(heap: &Heap<'_>, workers: impl Iterator<Item = u64>) -> Vec<ConnectionPool> {
    let queues = workers.filter_map(|it| heap.follow(it, &["this$0", "workQueue", "queue"]));
    let tasks = BTreeSet::from_iter(queues)
        .into_iter()
        .filter_map(|it| heap.elements(it))
        .flat_map(|tasks| tasks.into_iter().take(MAX_TASKS));
    let owners = tasks.filter_map(|it| heap.follow(it, &["callable", "task", "this$0"]));
    let pools = BTreeSet::from_iter(owners.filter(|it| heap.is(*it, POOL)));
    pools.into_iter().filter_map(|it| describe(heap, it)).collect()
}

fn describe(heap: &Heap<'_>, pool: u64) -> Option<ConnectionPool> {
    let bag = heap.get(pool, "connectionBag")?;
    Some(ConnectionPool {
        name: heap.text_of(pool, "poolName")?.into(),
        size: heap.elements(heap.follow(bag, &["sharedList", "array"])?)?.len() as u32,
        blocker: heap.follow(bag, &["handoffQueue", "transferer"]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hotspot::fake::{FakeJvm, Mode, NULL};

    #[test]
    fn a_pool_is_listed_once_although_it_has_several_tasks_and_other_tasks_are_passed_over() {
        let fake = FakeJvm::new(Mode::USUAL);
        let links = ["this$0", "workQueue", "queue", "callable", "task", "array", "transferer"];
        fake.class("Link", &links);
        fake.class("Bag", &["sharedList", "handoffQueue"]);
        fake.class(POOL, &["poolName", "connectionBag"]);
        let chain = |fields: &[&str], end: u64| {
            fields.iter().rfold(end, |next, field| fake.object("Link", &[(field, next)]))
        };
        let blocker = fake.object("Link", &[]);
        let members = chain(&["array"], fake.array(&[blocker; 3]));
        let parts = [("sharedList", members), ("handoffQueue", chain(&["transferer"], blocker))];
        let bag = fake.object("Bag", &parts);
        let pool =
            fake.object(POOL, &[("poolName", fake.string("orders")), ("connectionBag", bag)]);
        let [first, second, other] =
            [pool, pool, bag].map(|it| chain(&["callable", "task", "this$0"], it));
        let tasks = fake.array(&[other, first, NULL, second]);
        let worker = chain(&["this$0", "workQueue", "queue"], tasks);

        let (jvm, names) = (fake.attach(), ClassNames::default());
        let objects = Objects::new(&jvm);
        let found = pools_of_workers(&Heap::new(&objects, &names), [bag, worker].into_iter());
        assert_eq!(
            found,
            [ConnectionPool { name: "orders".into(), size: 3, blocker: Some(blocker) }]
        );
    }
}
