//! Reads the request that a thread is serving in Jetty 12.
//!
//! A thread-local holds the HTTP/1 connection whose input the thread is handling. Its channel has
//! the current request, which is a new object each time. HTTP/2 and later dispatches of an
//! asynchronous request have no such thread-local.

use super::servlet::{self, ATTRIBUTES, RouteSteps};
use crate::hotspot::context::{
    jdk::ThreadLocal,
    maps::MapKind,
    output::slot,
    recipe::{
        Label,
        Register::{self, B as Request, C as Head, D as Part, E as Channel, Store, Thread},
        Writer,
    },
    source::{Finding, Source, Subject},
    view::{Collecting, JvmView},
};

/// This class is loaded as a server of any release starts.
const CONFIGURATION: &str = "org/eclipse/jetty/server/HttpConfiguration";
/// This class is loaded as Jetty 12 starts.
pub const LAZY_ATTRIBUTES: &str = "org/eclipse/jetty/util/Attributes$Lazy";
/// Only releases before Jetty 12 have this class.
const OLD_CHANNEL: &str = "org/eclipse/jetty/server/HttpChannelState";
const CONNECTION: [&str; 3] = [
    "org/eclipse/jetty/io/AbstractConnection",
    "org/eclipse/jetty/server/AbstractMetaDataConnection",
    "org/eclipse/jetty/server/internal/HttpConnection",
];
const CHANNEL: &str = "org/eclipse/jetty/server/internal/HttpChannelState";
const REQUEST: [&str; 2] =
    [LAZY_ATTRIBUTES, "org/eclipse/jetty/server/internal/HttpChannelState$ChannelRequest"];
/// The class of a request's first line and headers.
const HEAD: [&str; 2] =
    ["org/eclipse/jetty/http/MetaData", "org/eclipse/jetty/http/MetaData$Request"];
const WRAPPER: &str = "org/eclipse/jetty/server/Request$Wrapper";
const CONTEXT_REQUEST: &str = "org/eclipse/jetty/server/handler/ContextRequest";
const MATCH: &str = "org/eclipse/jetty/http/pathmap/MatchedResource";
const PATH_SPEC: [&str; 2] = [
    "org/eclipse/jetty/http/pathmap/AbstractPathSpec",
    "org/eclipse/jetty/http/pathmap/ServletPathSpec",
];
const ATOMIC_REFERENCE: &str = "java/util/concurrent/atomic/AtomicReference";
const ERROR_KEY: &str = "org.eclipse.jetty.server.error_status";

/// Jetty has a copy of its servlet container for each release of Jakarta EE.
const SERVLET_PACKAGES: [&str; 2] =
    ["org/eclipse/jetty/ee10/servlet/", "org/eclipse/jetty/ee11/servlet/"];
const API_REQUEST: &str = "ServletApiRequest";
const SERVLET_REQUEST: &str = "ServletContextRequest";
/// The start of the name of the lambda by which a servlet's request listens for idle timeouts.
const LISTENER: &str = "org/eclipse/jetty/server/handler/ContextRequest$$Lambda";
const MAX_LISTENER_CLASSES: usize = 4;

pub struct Jetty;

impl Source for Jetty {
    fn subject(&self) -> Subject {
        Subject::Routes
    }

    fn library(&self) -> &'static str {
        "Jetty"
    }

    fn gives(&self) -> &'static str {
        "the method, the servlet's mapping, the call and the start, over HTTP/1"
    }

    fn needs_class(&self, name: &str) -> bool {
        let core = [
            CONFIGURATION,
            LAZY_ATTRIBUTES,
            OLD_CHANNEL,
            CONNECTION[0],
            CHANNEL,
            HEAD[0],
            WRAPPER,
            MATCH,
            PATH_SPEC[0],
            ATOMIC_REFERENCE,
        ];
        let in_container = SERVLET_PACKAGES.iter().find_map(|it| name.strip_prefix(it));
        core.contains(&name)
            || in_container == Some(API_REQUEST)
            || name.starts_with(LISTENER)
            || servlet::needs_class(name)
    }

    fn write(&self, writer: &mut Writer<'_>, _keys: &[String]) -> Result<Finding, Collecting> {
        let jvm = writer.jvm;
        if jvm.class(CONFIGURATION).is_none() {
            return Ok(Finding::Absent);
        }
        if jvm.class(OLD_CHANNEL).is_some() && jvm.class(CHANNEL).is_none() {
            return Ok(Finding::Unreadable(
                "jprof knows only the requests of Jetty 12 and later; upgrade Jetty, or add OpenTelemetry's Java agent".into(),
            ));
        }
        let Some((classes, connection)) = Classes::find(jvm).zip(jvm.descendant(&CONNECTION))
        else {
            return Ok(Finding::NotReady);
        };
        let field = (connection, "__currentConnection");
        if jvm.offset(field.0, field.1).is_none() {
            return Ok(Finding::unknown_release(self.library()));
        }
        let Some(local) = servlet::static_local(jvm, field)? else { return Ok(Finding::NotReady) };
        Ok(match writer.memoized(|writer, end| classes.write(writer, local, connection, end)) {
            true => Finding::Readable { source: self.library(), doubt: None },
            false => Finding::unknown_release(self.library()),
        })
    }
}

pub struct Classes {
    channel: u64,
    request: u64,
    head: u64,
    containers: Vec<Container>,
}

/// The classes of one copy of the servlet container.
struct Container {
    api_request: u64,
    request: u64,
}

impl Container {
    fn find(jvm: &JvmView<'_>, package: &str) -> Option<Self> {
        let name = |class| format!("{package}{class}");
        Some(Self {
            api_request: jvm.class(&name(API_REQUEST))?,
            request: jvm.descendant(&[WRAPPER, CONTEXT_REQUEST, &name(SERVLET_REQUEST)])?,
        })
    }
}

impl Classes {
    /// Returns `None` until Jetty has served a request.
    pub fn find(jvm: &JvmView<'_>) -> Option<Self> {
        Some(Self {
            channel: jvm.class(CHANNEL)?,
            request: jvm.descendant(&REQUEST)?,
            head: jvm.descendant(&HEAD)?,
            containers: SERVLET_PACKAGES.iter().filter_map(|it| Container::find(jvm, it)).collect(),
        })
    }

    pub fn has_servlets(&self) -> bool {
        !self.containers.is_empty()
    }

    fn write(
        &self,
        writer: &mut Writer<'_>,
        local: ThreadLocal,
        connection: u64,
        end: Label,
    ) -> Option<()> {
        writer.load_thread_local(local, end)?;
        writer.check_kind(Store, connection, end)?;
        writer.load_field_of_kind(
            self.channel,
            [Store, Channel],
            (connection, "_httpChannel"),
            end,
        )?;
        // Between two requests, the thread has the connection but is in no handler.
        writer.watch(Channel, (self.channel, "_handling"), None)?;
        writer.watch(Channel, (self.channel, "_request"), None)?;
        writer.load_field([Channel, Part], (self.channel, "_handling"), end)?;
        writer.check_same([Part, Thread], end);
        writer.load_field_of_kind(
            self.request,
            [Channel, Request],
            (self.channel, "_request"),
            end,
        )?;
        self.put_call(writer, end)?;
        servlet::put_route(writer, self, end)?;
        if self.has_servlets() {
            self.put_mapping(writer, end)?;
        }
        // The request may yet reach a servlet.
        writer.disable_memo();
        Some(())
    }

    /// Outputs the mapping of the servlet that the request in `Channel` has reached, and goes to
    /// `end`. If it has reached none, the steps go on.
    ///
    /// A request has no field for its servlet, and a connection remembers one only if it is kept
    /// alive. But each servlet's request listens for idle timeouts, and the listener leads to it.
    fn put_mapping(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        let jvm = writer.jvm;
        let [listening, matching, none] = [(); 3].map(|()| writer.label());
        let (matched, spec) = (jvm.class(MATCH)?, jvm.descendant(&PATH_SPEC)?);
        writer.load_field([Channel, Part], (self.channel, "_onIdleTimeout"), none)?;
        let lambdas = jvm.classes_starting_with(LISTENER).into_iter();
        let listeners = lambdas.filter(|it| jvm.offset(*it, "arg$1").is_some());
        for listener in listeners.take(MAX_LISTENER_CLASSES) {
            let next = writer.label();
            writer.check_class(Part, listener, next);
            writer.load_field([Part, Part], (listener, "arg$1"), none)?;
            writer.jump(listening);
            writer.place(next);
        }
        writer.jump(none);
        writer.place(listening);
        for Container { request, .. } in &self.containers {
            let next = writer.label();
            writer.check_kind(Part, *request, next)?;
            writer.load_field_of_kind(
                matched,
                [Part, Part],
                (*request, "_matchedResource"),
                none,
            )?;
            writer.jump(matching);
            writer.place(next);
        }
        writer.jump(none);
        writer.place(matching);
        writer.load_field_of_kind(spec, [Part, Part], (matched, "pathSpec"), none)?;
        servlet::put_mapping(writer, Part, (spec, "_declaration"), end)?;
        writer.jump(end);
        writer.place(none);
        Some(())
    }

    /// Outputs what Jetty knows of the servlet request in `request` unless that has ended, and goes
    /// to `end`. If the request is not Jetty's, the steps go on.
    pub fn put_request(
        &self,
        writer: &mut Writer<'_>,
        request: Register,
        end: Label,
    ) -> Option<()> {
        let (found, other, unknown) = (writer.label(), writer.label(), writer.label());
        for Container { api_request, .. } in &self.containers {
            let next = writer.label();
            writer.check_kind(request, *api_request, next)?;
            writer.load_field([request, Request], (*api_request, "_servletContextRequest"), end)?;
            writer.jump(found);
            writer.place(next);
        }
        writer.jump(other);
        writer.place(found);
        servlet::unwrap(writer, Request, &[(writer.jvm.class(WRAPPER)?, "_request")], end)?;
        writer.check_kind(Request, self.request, unknown)?;
        // A request loses its channel when it ends.
        let channel = (self.request, "_httpChannelState");
        writer.watch(Request, channel, None)?;
        writer.load_field([Request, Channel], channel, end)?;
        self.put_call(writer, end)?;
        servlet::put_route(writer, self, end)?;
        writer.jump(end);
        writer.place(unknown);
        writer.miss(end);
        writer.place(other);
        Some(())
    }

    /// Jetty's own ids count the requests of one connection. So a call is known by the times at
    /// which its first byte and its last header were parsed.
    fn put_call(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        writer.load_field_of_kind(self.head, [Request, Head], (self.request, "_metaData"), end)?;
        writer.put_long(Head, (self.head, "_beginNanoTime"), slot::START_NANO_TIME)?;
        writer.put_long(Head, (self.head, "_beginNanoTime"), slot::CALL)?;
        writer.put_long(Request, (self.request, "_headersNanoTime"), slot::CALL)
    }
}

impl RouteSteps for Classes {
    const ATTRIBUTE_MAP: MapKind = MapKind::Concurrent;

    fn error_keys(&self, _: &JvmView<'_>) -> Vec<&'static str> {
        vec![ERROR_KEY]
    }

    fn load_attributes(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        let atomic = writer.jvm.class(ATOMIC_REFERENCE)?;
        writer.load_field_of_class(atomic, [Request, Part], (self.request, "_map"), if_none)?;
        writer.load_field([Part, ATTRIBUTES], (atomic, "value"), if_none).map(drop)
    }

    fn put_method(&self, writer: &mut Writer<'_>) -> Option<()> {
        writer.put_string(Head, (self.head, "_method"), slot::METHOD)
    }
}
