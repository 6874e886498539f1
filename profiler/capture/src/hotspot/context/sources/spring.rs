//! Reads the request that a thread is serving in Spring MVC.
//!
//! A thread-local holds an object that Spring makes for each dispatch. It leads through any wrappers
//! to the servlet container's own request, which has all that jprof reads. Unlike the containers'
//! thread-locals, Spring's is set in every dispatch, and in the task of a `Callable` handler.

use super::{
    jetty,
    servlet::{self, SPRING_HOLDER},
    tomcat::{self, Holders, Tomcat},
    undertow,
};
use crate::hotspot::context::{
    jdk::ThreadLocal,
    recipe::{
        Label,
        Register::{A as Request, Store},
        Writer,
    },
    source::{Finding, Source, Subject},
    view::{Collecting, JvmView},
};

const DISPATCH: [&str; 2] = [
    "org/springframework/web/context/request/AbstractRequestAttributes",
    "org/springframework/web/context/request/ServletRequestAttributes",
];
const LOCALS: [&str; 2] = ["requestAttributesHolder", "inheritableRequestAttributesHolder"];
/// One of these classes is loaded as soon as a known container starts.
const CONTAINERS: [&str; 3] = [tomcat::LIFECYCLE, jetty::LAZY_ATTRIBUTES, undertow::DEPLOYMENT];

pub struct SpringMvc;

impl Source for SpringMvc {
    fn subject(&self) -> Subject {
        Subject::Routes
    }

    fn library(&self) -> &'static str {
        "Spring MVC"
    }

    fn gives(&self) -> &'static str {
        "the method, the handler's pattern, and the server's call and start"
    }

    /// Jetty and Undertow are sources too, and name their own classes.
    fn needs_class(&self, name: &str) -> bool {
        name == DISPATCH[0] || tomcat::needs_class(name) || servlet::needs_class(name)
    }

    fn write(&self, writer: &mut Writer<'_>, _keys: &[String]) -> Result<Finding, Collecting> {
        let jvm = writer.jvm;
        let holders = jvm.classes(SPRING_HOLDER);
        // WebFlux and clients can load the holder too, but no servlet.
        let has_servlets = !servlet::error_keys(jvm).is_empty();
        let Some(&holder) = holders.first().filter(|_| has_servlets) else {
            return Ok(Finding::Absent);
        };
        if CONTAINERS.iter().all(|it| jvm.class(it).is_none()) {
            return Ok(Finding::Unreadable(
                "Spring MVC runs on a server that jprof does not know; use Tomcat, Jetty 12 or Undertow, or add OpenTelemetry's Java agent".into(),
            ));
        }
        if LOCALS.iter().any(|it| jvm.offset(holder, it).is_none()) {
            return Ok(Finding::unknown_release(self.library()));
        }
        let [own, inherited] = LOCALS.map(|it| servlet::static_local(jvm, (holder, it)));
        let (Some(own), Some(inherited), Some(classes)) =
            (own?, inherited?, Classes::find(jvm, holder))
        else {
            return Ok(Finding::NotReady);
        };
        if !writer.memoized(|writer, end| classes.write(writer, [own, inherited], end)) {
            return Ok(Finding::unknown_release("Spring MVC or its server"));
        }
        let doubt = (holders.len() > 1).then(|| {
            "it has loaded Spring several times, and only the newest copy is read; add OpenTelemetry's Java agent, which serves all".into()
        });
        Ok(Finding::Readable { source: self.library(), doubt })
    }
}

struct Classes {
    dispatch: u64,
    tomcat: Option<Tomcat>,
    jetty: Option<jetty::Classes>,
    undertow: Option<undertow::Classes>,
}

impl Classes {
    /// Returns `None` until the copy of Spring that has `holder` has served a request.
    fn find(jvm: &JvmView<'_>, holder: u64) -> Option<Self> {
        let mut parents = jvm.classes(DISPATCH[0]).into_iter();
        let parent = parents.find(|it| jvm.have_same_loader([*it, holder]))?;
        let classes = Self {
            dispatch: jvm.subclass(parent, DISPATCH[1])?,
            tomcat: Tomcat::find(jvm),
            jetty: jetty::Classes::find(jvm).filter(jetty::Classes::has_servlets),
            undertow: undertow::Classes::find(jvm),
        };
        (classes.tomcat.is_some() || classes.jetty.is_some() || classes.undertow.is_some())
            .then_some(classes)
    }

    fn write(
        &self,
        writer: &mut Writer<'_>,
        [own, inherited]: [ThreadLocal; 2],
        end: Label,
    ) -> Option<()> {
        let unset = writer.label();
        self.load_request(writer, own, unset, end)?;
        if let Some(tomcat) = &self.tomcat {
            tomcat.put_request(writer, Request, Holders::AnyThread, end)?;
        }
        if let Some(jetty) = &self.jetty {
            jetty.put_request(writer, Request, end)?;
        }
        if let Some(undertow) = &self.undertow {
            undertow.put_request(writer, Request, end)?;
        }
        writer.miss(end);
        // An application can have Spring use an inheritable thread-local. A pool's thread then
        // keeps the request during which it was started, whoever it works for later. So that one
        // counts only on the serving thread, which Jetty's and Undertow's own sources cover.
        writer.place(unset);
        if let Some(tomcat) = &self.tomcat {
            self.load_request(writer, inherited, end, end)?;
            tomcat.put_request(writer, Request, Holders::ServingThread, end)?;
        }
        Some(())
    }

    /// Loads the container's request into `Request`, unless the dispatch is over.
    fn load_request(
        &self,
        writer: &mut Writer<'_>,
        local: ThreadLocal,
        if_unset: Label,
        if_over: Label,
    ) -> Option<()> {
        writer.load_thread_local(local, if_unset)?;
        writer.check_kind(Store, self.dispatch, if_over)?;
        // An application that hands the object to another thread often fails to take it back.
        writer.watch(Store, (self.dispatch, "requestActive"), Some(1))?;
        writer.check_value(Store, (self.dispatch, "requestActive"), 1, 1, if_over)?;
        writer.load_field([Store, Request], (self.dispatch, "request"), if_over)?;
        servlet::unwrap(writer, Request, &servlet::wrapped_fields(writer.jvm), if_over)
    }
}
