//! The incidents of `tests/services/incidents/`, each with what jprof must name as its first cause.

/// What makes a request slow, beside the request itself.
#[derive(Clone, Copy)]
pub enum Trouble {
    None,
    /// This many requests to `/export` run meanwhile.
    Exports(usize),
    /// Other processes want all the CPUs.
    Neighbours,
    /// One request to `/export` runs, while the JVM has a fraction of a CPU.
    CpuLimit,
    /// Requests keep all threads of the server.
    FullServer,
}

#[derive(Clone, Copy)]
pub enum Resource {
    Any,
    Database,
    Supplier,
    Archive,
    /// The resource has one of these texts in it.
    With(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub struct Incident {
    /// Its name in `Incidents.java`.
    pub name: &'static str,
    pub trouble: Trouble,
    pub kinds: &'static [&'static str],
    pub resource: Resource,
    /// The end of the name of the cause's method, if the cause has a place.
    pub method: &'static str,
    /// The culprit's method ends with one of these, or its process has that name. If there is none,
    /// no culprit may be named.
    pub culprits: &'static [&'static str],
    /// How many round trips there are for each millisecond that is asked for, if there are many.
    pub trips_per_milli: Option<f64>,
}

const fn alone(
    name: &'static str,
    kinds: &'static [&'static str],
    resource: Resource,
    method: &'static str,
) -> Incident {
    let trouble = Trouble::None;
    Incident { name, trouble, kinds, resource, method, culprits: &[], trips_per_milli: None }
}

impl Incident {
    const fn by(self, trouble: Trouble, culprits: &'static [&'static str]) -> Self {
        Self { trouble, culprits, ..self }
    }
}

pub const NEIGHBOUR: &str = "sha256sum";

pub const INCIDENTS: [Incident; 25] = {
    use Resource::{Any, Archive, Database, Supplier, With};
    use Trouble::{CpuLimit, Exports, FullServer, Neighbours};
    const NETWORK: &[&str] = &["network"];
    const CALL: &str = "Work.call";
    [
        alone("query", NETWORK, Database, "Database.findOrder"),
        alone("call", NETWORK, Supplier, CALL),
        alone("selector", NETWORK, Supplier, "Shipping.track"),
        Incident {
            trips_per_milli: Some(0.25),
            ..alone("loop", NETWORK, Database, "Database.listLines")
        },
        alone("row", NETWORK, Database, "Database.reserveStock").by(Exports(1), &[]),
        alone("file", &["file"], Archive, "Receipts.archive"),
        alone("pipe", &["file"], With(&["pipe:["]), "Receipts.print"),
        alone("hikari", &["pool"], With(&["orders-db"]), "Database.findOrder")
            .by(Exports(2), &["Database.exportOrders", CALL]),
        alone("apache", &["pool"], With(&["Apache HttpClient"]), "Shipping.quote")
            .by(Exports(2), &["Shipping.exportParcels"]),
        alone("semaphore", &["pool"], With(&["semaphore"]), "Prices.render")
            .by(Exports(2), &["Prices.renderAll", CALL]),
        alone("executor", &["queue"], With(&["mailer"]), "Tasks.confirm")
            .by(Exports(2), &["Tasks.sendNewsletter", CALL]),
        alone("server", &["queue", "cpu-wait"], Any, "")
            .by(FullServer, &["Work.sleep", "Work.compute"]),
        alone("join", NETWORK, Supplier, CALL),
        alone("latch", &["cpu"], Any, "Work.compute"),
        alone("condition", NETWORK, Database, "Database.findOrder"),
        alone("cache", &["lock"], With(&["Prices", "Class"]), "Prices.lookUp")
            .by(Exports(1), &["Prices.reload", CALL]),
        alone("log", &["lock"], With(&["StreamHandler", "ReentrantLock"]), "Receipts.logOrder")
            .by(Exports(1), &["Receipts.logEverything"]),
        alone("initializer", &["lock"], With(&["Prices$Taxes"]), "Prices.addTax")
            .by(Exports(1), &["Taxes.<clinit>", "Work.sleep"]),
        alone("regex", &["cpu"], Any, "Prices.validateCoupon"),
        alone("neighbour", &["cpu-wait"], Any, "Machine.sign").by(Neighbours, &[NEIGHBOUR]),
        alone("threads", &["cpu-wait"], Any, "Machine.sign").by(Exports(1), &["Machine.compress"]),
        alone("limit", &["throttled"], Any, "").by(CpuLimit, &["Machine.compress"]),
        alone("allocation", &["pause"], Any, "").by(Exports(1), &["Machine.buildIndex"]),
        alone("collection", &["pause"], With(&["System.gc()"]), "")
            .by(Exports(1), &["Machine.freeMemory"]),
        alone("safepoint", &["pause"], Any, "").by(Exports(1), &["Machine.copyTable"]),
    ]
};
