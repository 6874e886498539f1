//! Reads the request that Tomcat has handed to a framework. Tomcat has no thread-local of its own,
//! so it is no source by itself.
//!
//! The application gets a facade, which leads to the container's request and from there to the
//! connector's. Tomcat uses those two objects again for later requests.

use super::servlet::{self, ATTRIBUTES, RouteSteps};
use crate::hotspot::context::{
    jdk::THREAD,
    maps::MapKind,
    output::slot,
    recipe::{
        Label,
        Register::{self, B as Request, C as Coyote, D as Part, Thread},
        Writer,
    },
    view::JvmView,
};

/// This class is loaded as Tomcat starts.
pub const LIFECYCLE: &str = "org/apache/catalina/util/LifecycleBase";
const CONNECTOR: [&str; 3] = [
    LIFECYCLE,
    "org/apache/catalina/util/LifecycleMBeanBase",
    "org/apache/catalina/connector/Connector",
];
const FACADE: &str = "org/apache/catalina/connector/RequestFacade";
const REQUEST: &str = "org/apache/catalina/connector/Request";
const COYOTE_REQUEST: &str = "org/apache/coyote/Request";
const MESSAGE: &str = "org/apache/tomcat/util/buf/MessageBytes";
const STATISTICS: &str = "org/apache/coyote/RequestInfo";

pub fn needs_class(name: &str) -> bool {
    [LIFECYCLE, FACADE, REQUEST, COYOTE_REQUEST, MESSAGE, STATISTICS].contains(&name)
}

/// Which threads that hold a facade count as working for its request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holders {
    /// Only the thread to which Tomcat has given the request counts.
    ServingThread,
    /// Other threads count too, provided that Tomcat cuts a facade off at the end of its request.
    AnyThread,
}

pub struct Tomcat {
    facade: u64,
    request: u64,
    coyote: u64,
    message: u64,
    statistics: u64,
    connector: u64,
}

impl Tomcat {
    /// Returns `None` until Tomcat has served a request.
    pub fn find(jvm: &JvmView<'_>) -> Option<Self> {
        Some(Self {
            facade: jvm.class(FACADE)?,
            request: jvm.class(REQUEST)?,
            coyote: jvm.class(COYOTE_REQUEST)?,
            message: jvm.class(MESSAGE)?,
            statistics: jvm.class(STATISTICS)?,
            connector: jvm.descendant(&CONNECTOR)?,
        })
    }

    /// Outputs what Tomcat knows of the servlet request in `facade`, and goes to `end`. If the
    /// request is not Tomcat's, the steps go on. `Thread` must hold the thread.
    pub fn put_request(
        &self,
        writer: &mut Writer<'_>,
        facade: Register,
        holders: Holders,
        end: Label,
    ) -> Option<()> {
        let other = writer.label();
        writer.check_kind(facade, self.facade, other)?;
        writer.watch(facade, (self.facade, "request"), None)?;
        writer.load_field_of_kind(
            self.request,
            [facade, Request],
            (self.facade, "request"),
            end,
        )?;
        let field = (self.request, "coyoteRequest");
        writer.load_field_of_class(self.coyote, [Request, Coyote], field, end)?;
        self.check_holder(writer, holders, end)?;
        self.put_call(writer, end)?;
        servlet::put_route(writer, self, end)?;
        writer.jump(end);
        writer.place(other);
        Some(())
    }

    /// Checks that the facade cannot be left over from an earlier request. Unless `discardFacades`
    /// is set, as it is from Tomcat 10 on, an old facade leads to whichever request came next.
    fn check_holder(&self, writer: &mut Writer<'_>, holders: Holders, end: Label) -> Option<()> {
        let (elsewhere, current) = (writer.label(), writer.label());
        let (serving, own) = ((self.coyote, "threadId"), (writer.jvm.class(THREAD)?, "tid"));
        writer.watch(Coyote, serving, Some(8))?;
        writer.check_equal_longs([(Coyote, serving), (Thread, own)], elsewhere)?;
        writer.jump(current);
        writer.place(elsewhere);
        match holders {
            Holders::ServingThread => writer.jump(end),
            Holders::AnyThread => {
                let field = (self.request, "connector");
                writer.load_field_of_kind(self.connector, [Request, Part], field, end)?;
                writer.check_value(Part, (self.connector, "discardFacades"), 1, 1, end)?;
            }
        }
        writer.place(current);
        Some(())
    }

    fn put_call(&self, writer: &mut Writer<'_>, end: Label) -> Option<()> {
        let has_ids = writer.jvm.offset(self.coyote, "requestId").is_some();
        let (start, start_slot) = match writer.jvm.offset(self.coyote, "startTimeNanos") {
            Some(_) => ((self.coyote, "startTimeNanos"), slot::START_NANO_TIME),
            None => ((self.coyote, "startTime"), slot::START_MILLIS),
        };
        // Between two requests the start is -1.
        let is_started = writer.label();
        writer.watch(Coyote, start, Some(8))?;
        writer.check_value(Coyote, start, 8, u64::MAX, is_started)?;
        writer.jump(end);
        writer.place(is_started);
        writer.put_long(Coyote, start, start_slot)?;
        // The id alone is not unique: an object's first is decimal, and its later ones hexadecimal.
        writer.put_long(Coyote, start, slot::CALL)?;
        if has_ids {
            return writer.put_string(Coyote, (self.coyote, "requestId"), slot::CALL);
        }
        // Tomcat 9 has no ids, and many requests can start in one millisecond. Those that also
        // share a thread differ in how many requests the object has served.
        writer.put_long(Coyote, (self.coyote, "threadId"), slot::CALL)?;
        let field = (self.coyote, "reqProcessorMX");
        writer.load_field_of_class(self.statistics, [Coyote, Part], field, end)?;
        writer.put_number(Part, (self.statistics, "requestCount"), 4, slot::CALL)
    }
}

impl RouteSteps for Tomcat {
    const ATTRIBUTE_MAP: MapKind = MapKind::Concurrent;

    fn load_attributes(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        writer.load_field([Request, ATTRIBUTES], (self.request, "attributes"), if_none).map(drop)
    }

    /// Older releases make a string of the method only when it is first asked for, which every
    /// servlet does before it calls a handler.
    fn put_method(&self, writer: &mut Writer<'_>) -> Option<()> {
        let end = writer.label();
        writer.load_field_of_class(self.message, [Coyote, Part], (self.coyote, "methodMB"), end)?;
        writer.put_string(Part, (self.message, "strValue"), slot::METHOD)?;
        writer.place(end);
        Some(())
    }
}
