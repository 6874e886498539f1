//! Names whoever held a request up: another request, a thread, or a process.

use std::sync::Arc;

use jprof_model::{
    Pid,
    frames::names,
    request::{Request, TraceId},
};

use crate::filter::{Identity, route_or_name};

/// The route of some work, or else the pool of its thread.
pub(super) type Origin = [Option<Arc<str>>; 2];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Actor {
    /// The application's method that it was in, if its stack is known and has Java frames.
    pub method: Option<Arc<str>>,
    pub thread: Option<Arc<str>>,
    /// The request that it was working for. The trace and the route are that request's.
    pub request: Option<Identity>,
    pub trace: Option<TraceId>,
    pub route: Option<Arc<str>>,
    /// The name of its process, if that is not the JVM of the request that it held up.
    pub process: Option<Arc<str>>,
    pub pod: Option<Arc<str>>,
}

impl Actor {
    /// Returns an actor of which only the request is known.
    pub(super) fn of_request(process: Pid, request: &Request) -> Self {
        // An HTTP method alone would make all requests of a service look alike.
        let is_telling = |name: &&Arc<str>| !name.bytes().all(|it| it.is_ascii_uppercase());
        Self {
            request: Identity::of(process, request),
            trace: Some(request.trace).filter(|trace| trace.is_known()),
            route: Some(route_or_name(request)).filter(is_telling).cloned(),
            ..Self::default()
        }
    }

    pub(super) fn origin(&self) -> Origin {
        let thread = self.thread.as_ref().filter(|_| self.route.is_none());
        [self.route.clone(), thread.map(|it| names::pool(it).into())]
    }
}
