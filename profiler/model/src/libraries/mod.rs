//! What jprof knows of Java runtimes and libraries, from the names of their methods.
//!
//! The knowledge is in `table.rs`, with one entry for each library. To add a library, add its entry
//! there. The other modules answer questions from that table, except [`jdk`]. That one
//! names the primitives on which every library waits, and which only the JDK has.

pub mod calls;
pub mod generated;
pub mod idle;
pub mod jdk;
pub mod origin;
pub mod pools;
pub mod role;
mod table;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use self::{pools::PoolKind, table::LIBRARIES};

/// All that jprof knows of one runtime or library.
///
/// A package is written as the start of its methods' names, and so ends with a dot. A "fragment"
/// matches anywhere in a method's name, and so also finds a copy that was moved to another package.
struct Library {
    /// Whether it is the JDK, or the standard library of another JVM language.
    is_runtime: bool,
    /// The packages of its code. None may lie within another package of the table.
    packages: &'static [&'static str],
    /// Packages within [`Self::packages`] that hold applications, such as a compiler or a demo.
    programs: &'static [&'static str],
    /// The packages of its main classes, which start any application and so do not name one.
    launchers: &'static [&'static str],
    /// The full names of the methods through which it calls the application's handlers.
    dispatchers: &'static [&'static str],
    /// The ends of the names of the methods that a request passes on its way to its handler, and
    /// that anyone can implement.
    filters: &'static [&'static str],
    /// The packages of its generated proxies.
    proxies: &'static [&'static str],
    /// The packages of its connection pools.
    pools: &'static [&'static str],
    /// Other packages that call drivers or plug-ins, and not the application.
    driver_callers: &'static [&'static str],
    /// Fragments of the methods in which its thread pools and event loops wait for work. Such a
    /// method calls nothing but its queue, which can be the application's own.
    idle_places: &'static [&'static str],
    /// The methods that both wait for work and run it.
    work_loops: &'static [WorkLoop],
    /// Fragments of the methods from which its thread pools call their tasks.
    task_runners: &'static [&'static str],
    /// Fragments of the methods under which its server works on a call from a client.
    servers: &'static [&'static str],
    /// Fragments of the methods of its event loops, whose threads switch among many requests.
    event_loops: &'static [&'static str],
    /// Fragments of the methods that run a job when it is due. Such a thread does one task each time
    /// that it wakes.
    schedulers: &'static [&'static str],
    /// Fragments of the methods that fetch a batch of messages, from a queue that is the thread's own.
    consumers: &'static [&'static str],
    /// Fragments of the methods in which its server waits on a monitor or a latch for a client's socket.
    socket_waits: &'static [&'static str],
    /// Fragments of the methods in which its client waits for another server, while a thread of
    /// its own has the socket.
    reply_waits: &'static [&'static str],
    /// Its pools whose borrowers can have to wait.
    pool_kinds: &'static [PoolKind],
    /// Fragments of the methods under which a thread keeps a connection to a database.
    transactions: &'static [&'static str],
    /// What it appends to the name of an application's class, for a generated subclass of that.
    subclass_marks: &'static [&'static str],
    /// Marks in the names of its other generated classes, which can be in the application's packages.
    helper_classes: &'static [&'static str],
}

/// A method that waits for work and also runs it, so that its presence on a stack proves nothing.
#[derive(Clone, Copy)]
struct WorkLoop {
    /// The method's full name.
    method: &'static str,
    /// While the loop waits for work, it has called only the runtime and this package.
    waits_through: &'static str,
}

/// The table's columns, each gathered into one list, so that a lookup does not visit every entry.
struct Index {
    /// These are in the table's order, which has the JDK and so the commonest names first.
    runtime_packages: Vec<&'static str>,
    /// These are sorted, for a binary search.
    library_packages: Vec<&'static str>,
    programs: Vec<&'static str>,
    launchers: Vec<&'static str>,
    dispatchers: Vec<&'static str>,
    filters: Vec<&'static str>,
    /// Proxies and pools call drivers too, so this list includes them.
    driver_callers: Vec<&'static str>,
    idle_places: Vec<&'static str>,
    work_loops: Vec<WorkLoop>,
    task_runners: Vec<&'static str>,
    servers: Vec<&'static str>,
    event_loops: Vec<&'static str>,
    schedulers: Vec<&'static str>,
    consumers: Vec<&'static str>,
    socket_waits: Vec<&'static str>,
    reply_waits: Vec<&'static str>,
    pool_kinds: Vec<&'static PoolKind>,
    transactions: Vec<&'static str>,
    subclass_marks: Vec<&'static str>,
    helper_classes: Vec<&'static str>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut library_packages = column(|it| if it.is_runtime { &[] } else { it.packages });
    library_packages.sort_unstable();
    Index {
        runtime_packages: column(|it| if it.is_runtime { it.packages } else { &[] }),
        library_packages,
        programs: column(|it| it.programs),
        launchers: column(|it| it.launchers),
        dispatchers: column(|it| it.dispatchers),
        filters: column(|it| it.filters),
        driver_callers: [
            column(|it| it.proxies),
            column(|it| it.pools),
            column(|it| it.driver_callers),
        ]
        .concat(),
        idle_places: column(|it| it.idle_places),
        work_loops: column(|it| it.work_loops),
        task_runners: column(|it| it.task_runners),
        servers: column(|it| it.servers),
        event_loops: column(|it| it.event_loops),
        schedulers: column(|it| it.schedulers),
        consumers: column(|it| it.consumers),
        socket_waits: column(|it| it.socket_waits),
        reply_waits: column(|it| it.reply_waits),
        pool_kinds: LIBRARIES.iter().flat_map(|it| it.pool_kinds).collect(),
        transactions: column(|it| it.transactions),
        subclass_marks: column(|it| it.subclass_marks),
        helper_classes: column(|it| it.helper_classes),
    }
});

/// Gathers one field of all the table's entries.
fn column<T: Copy + 'static>(field: fn(&Library) -> &'static [T]) -> Vec<T> {
    LIBRARIES.iter().flat_map(field).copied().collect()
}
