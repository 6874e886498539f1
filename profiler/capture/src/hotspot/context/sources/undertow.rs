//! Reads the request that a thread is serving in Undertow's servlet container.
//!
//! A thread-local holds the request's context for as long as a filter, a servlet or a task of its
//! `AsyncContext` runs. Undertow makes new objects for each request.

use super::servlet::{self, ATTRIBUTES, RouteSteps};
use crate::hotspot::context::{
    jdk::ThreadLocal,
    maps::MapKind,
    output::slot,
    recipe::{
        Label,
        Register::{self, B as Request, C as Exchange, D as Part, Store},
        Writer,
    },
    source::{Finding, Source, Subject},
    view::{Collecting, JvmView},
};

/// This class is loaded as Undertow deploys its servlets.
pub const DEPLOYMENT: &str = "io/undertow/servlet/core/DeploymentManagerImpl";
const CONTEXT: &str = "io/undertow/servlet/handlers/ServletRequestContext";
const REQUEST: &str = "io/undertow/servlet/spec/HttpServletRequestImpl";
const EXCHANGE: [&str; 2] =
    ["io/undertow/util/AbstractAttachable", "io/undertow/server/HttpServerExchange"];
const HTTP_STRING: &str = "io/undertow/util/HttpString";
const PATH_MATCH: &str = "io/undertow/servlet/handlers/ServletPathMatch";
const CHAIN: &str = "io/undertow/servlet/handlers/ServletChain";
/// The flag in an exchange's state which says that the whole response has been written.
const RESPONSE_TERMINATED: u32 = 1 << 11;

pub struct Undertow;

impl Source for Undertow {
    fn subject(&self) -> Subject {
        Subject::Routes
    }

    fn library(&self) -> &'static str {
        "Undertow"
    }

    fn gives(&self) -> &'static str {
        "the method, the servlet's mapping and the call, and the start if RECORD_REQUEST_START_TIME is on"
    }

    fn needs_class(&self, name: &str) -> bool {
        [DEPLOYMENT, CONTEXT, REQUEST, EXCHANGE[0], HTTP_STRING, PATH_MATCH, CHAIN].contains(&name)
            || servlet::needs_class(name)
    }

    fn write(&self, writer: &mut Writer<'_>, _keys: &[String]) -> Result<Finding, Collecting> {
        let jvm = writer.jvm;
        if jvm.class(DEPLOYMENT).is_none() {
            return Ok(Finding::Absent);
        }
        let Some(classes) = Classes::find(jvm) else { return Ok(Finding::NotReady) };
        if jvm.offset(classes.context, "CURRENT").is_none() {
            return Ok(Finding::unknown_release(self.library()));
        }
        let Some(local) = servlet::static_local(jvm, (classes.context, "CURRENT"))? else {
            return Ok(Finding::NotReady);
        };
        Ok(match writer.memoized(|writer, end| classes.write(writer, local, end)) {
            true => Finding::Readable { source: self.library(), doubt: None },
            false => Finding::unknown_release(self.library()),
        })
    }
}

pub struct Classes {
    context: u64,
    request: u64,
    exchange: u64,
    http_string: u64,
    path_match: u64,
    chain: u64,
}

impl Classes {
    /// Returns `None` until Undertow has served a request.
    pub fn find(jvm: &JvmView<'_>) -> Option<Self> {
        Some(Self {
            context: jvm.class(CONTEXT)?,
            request: jvm.class(REQUEST)?,
            exchange: jvm.descendant(&EXCHANGE)?,
            http_string: jvm.class(HTTP_STRING)?,
            path_match: jvm.class(PATH_MATCH)?,
            chain: jvm.class(CHAIN)?,
        })
    }

    fn write(&self, writer: &mut Writer<'_>, local: ThreadLocal, end: Label) -> Option<()> {
        writer.load_thread_local(local, end)?;
        writer.check_kind(Store, self.context, end)?;
        let field = (self.context, "originalRequest");
        writer.load_field_of_class(self.request, [Store, Request], field, end)?;
        self.load_exchange(writer, end)?;
        self.put_call(writer)?;
        servlet::put_route(writer, self, end)?;
        // The match itself has the client's path. Only its chain has the pattern.
        let field = (self.context, "originalServletPathMatch");
        writer.load_field_of_kind(self.path_match, [Store, Part], field, end)?;
        writer.load_field_of_kind(
            self.chain,
            [Part, Part],
            (self.path_match, "servletChain"),
            end,
        )?;
        servlet::put_mapping(writer, Part, (self.chain, "pattern"), end)
    }

    /// Outputs what Undertow knows of the servlet request in `request` unless that has been
    /// answered, and goes to `end`. If the request is not Undertow's, the steps go on.
    pub fn put_request(
        &self,
        writer: &mut Writer<'_>,
        request: Register,
        end: Label,
    ) -> Option<()> {
        let other = writer.label();
        writer.check_class(request, self.request, other);
        writer.copy([request, Request]);
        self.load_exchange(writer, end)?;
        writer.watch(Exchange, (self.exchange, "state"), Some(4))?;
        writer.check_flags_clear(Exchange, (self.exchange, "state"), RESPONSE_TERMINATED, end)?;
        self.put_call(writer)?;
        servlet::put_route(writer, self, end)?;
        writer.jump(end);
        writer.place(other);
        Some(())
    }

    fn load_exchange(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        let field = (self.request, "exchange");
        writer.load_field_of_class(self.exchange, [Request, Exchange], field, if_none)
    }

    fn put_call(&self, writer: &mut Writer<'_>) -> Option<()> {
        // Requests have ids from Undertow 2.3 on. Before that, only a start tells them apart.
        if writer.jvm.offset(self.exchange, "requestId").is_some() {
            writer.put_string(Exchange, (self.exchange, "requestId"), slot::CALL)?;
        }
        let (is_recorded, end) = (writer.label(), writer.label());
        let start = (self.exchange, "requestStartTime");
        writer.check_value(Exchange, start, 8, u64::MAX, is_recorded)?;
        writer.jump(end);
        writer.place(is_recorded);
        writer.put_long(Exchange, start, slot::START_NANO_TIME)?;
        writer.put_long(Exchange, start, slot::CALL)?;
        writer.place(end);
        Some(())
    }
}

impl RouteSteps for Classes {
    const ATTRIBUTE_MAP: MapKind = MapKind::Hash;

    fn load_attributes(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()> {
        writer.load_field([Request, ATTRIBUTES], (self.request, "attributes"), if_none).map(drop)
    }

    fn put_method(&self, writer: &mut Writer<'_>) -> Option<()> {
        let (field, end) = ((self.exchange, "requestMethod"), writer.label());
        writer.load_field_of_class(self.http_string, [Exchange, Part], field, end)?;
        writer.put_string(Part, (self.http_string, "string"), slot::METHOD)?;
        writer.place(end);
        Some(())
    }
}
