//! What the servlet containers have in common: wrappers around requests, and the attributes in
//! which Spring MVC leaves the pattern that it has matched.

use crate::hotspot::context::{
    jdk::ThreadLocal,
    maps::MapKind,
    output::slot,
    recipe::{
        Field, Label,
        Register::{self, Text},
        Writer,
    },
    view::{Collecting, JvmView},
};

/// The register in which a container leaves a request's map of attributes.
pub const ATTRIBUTES: Register = Register::J;
pub const SPRING_HOLDER: &str = "org/springframework/web/context/request/RequestContextHolder";
const SPRING_PATTERN: &str = "org.springframework.web.servlet.HandlerMapping.bestMatchingPattern";
/// Spring Security alone puts about five wrappers around a request.
const MAX_WRAPPERS: u64 = 24;

/// The servlet API under one of its two names.
struct Api {
    /// A class that is loaded wherever this API is in use.
    servlet: &'static str,
    wrapper: &'static str,
    /// The attribute that a request has once it is being passed to an error page.
    error_key: &'static str,
}

const APIS: [Api; 2] = [
    Api {
        servlet: "jakarta/servlet/GenericServlet",
        wrapper: "jakarta/servlet/ServletRequestWrapper",
        error_key: "jakarta.servlet.error.status_code",
    },
    Api {
        servlet: "javax/servlet/GenericServlet",
        wrapper: "javax/servlet/ServletRequestWrapper",
        error_key: "javax.servlet.error.status_code",
    },
];

pub fn needs_class(name: &str) -> bool {
    name == SPRING_HOLDER || APIS.iter().any(|api| name == api.servlet || name == api.wrapper)
}

/// Returns the attribute that marks an error for each servlet API that is in use.
pub fn error_keys(jvm: &JvmView<'_>) -> Vec<&'static str> {
    APIS.iter().filter(|api| jvm.class(api.servlet).is_some()).map(|api| api.error_key).collect()
}

/// Returns the field in which each loaded class of wrappers has the request that it wraps.
pub fn wrapped_fields(jvm: &JvmView<'_>) -> Vec<Field> {
    APIS.iter().filter_map(|api| Some((jvm.class(api.wrapper)?, "request"))).collect()
}

/// Reads the thread-local in a static field. The result is `None` until the class is initialised.
pub fn static_local(
    jvm: &JvmView<'_>,
    (class, field): Field,
) -> Result<Option<ThreadLocal>, Collecting> {
    jvm.read_heap(|heap| ThreadLocal::read(heap, heap.static_reference(class, field)?))
}

/// Replaces the request in a register with the innermost one that it wraps. A wrapper is of the
/// class of one of `fields`, or of a subclass.
pub fn unwrap(
    writer: &mut Writer<'_>,
    request: Register,
    fields: &[Field],
    if_none: Label,
) -> Option<()> {
    let (wrapped, innermost) = (writer.label(), writer.label());
    let again = writer.begin_loop(MAX_WRAPPERS);
    for field in fields {
        let other = writer.label();
        writer.check_kind(request, field.0, other)?;
        writer.load_field([request, request], *field, if_none)?;
        writer.jump(wrapped);
        writer.place(other);
    }
    writer.jump(innermost);
    writer.place(wrapped);
    writer.repeat(again);
    writer.miss(if_none);
    writer.place(innermost);
    Some(())
}

/// How one container keeps the parts of a route. The steps use registers that the container has
/// filled before.
pub trait RouteSteps {
    const ATTRIBUTE_MAP: MapKind;

    /// Returns the attributes of which any one shows that a request has gone to an error page.
    fn error_keys(&self, jvm: &JvmView<'_>) -> Vec<&'static str> {
        error_keys(jvm)
    }

    /// Loads the request's attributes into [`ATTRIBUTES`].
    fn load_attributes(&self, writer: &mut Writer<'_>, if_none: Label) -> Option<()>;

    fn put_method(&self, writer: &mut Writer<'_>) -> Option<()>;
}

/// Outputs the method and, in a JVM with Spring, the pattern that Spring has matched. The steps go
/// to `end` if the route is then complete, and on to the next step if it lacks a pattern.
pub fn put_route<Steps: RouteSteps>(
    writer: &mut Writer<'_>,
    steps: &Steps,
    end: Label,
) -> Option<()> {
    if writer.jvm.class(SPRING_HOLDER).is_none() {
        return steps.put_method(writer);
    }
    let (no_attributes, unmatched) = (writer.label(), writer.label());
    steps.load_attributes(writer, no_attributes)?;
    writer.check_map(ATTRIBUTES, Steps::ATTRIBUTE_MAP, no_attributes)?;
    // An error page overwrites the pattern with its own, and some containers change the method to
    // GET. Its samples get their route from the earlier ones of their call.
    for key in steps.error_keys(writer.jvm) {
        let no_error = writer.label();
        writer.load_map_value(Steps::ATTRIBUTE_MAP, [ATTRIBUTES, Text], key, no_error)?;
        writer.jump(end);
        writer.place(no_error);
    }
    steps.put_method(writer)?;
    writer.load_map_value(Steps::ATTRIBUTE_MAP, [ATTRIBUTES, Text], SPRING_PATTERN, unmatched)?;
    writer.check_string(Text, unmatched)?;
    writer.put_text(Text, slot::ROUTE, unmatched)?;
    writer.jump(end);
    writer.place(no_attributes);
    steps.put_method(writer)?;
    // Spring may yet choose a handler, and no watched field would show that.
    writer.place(unmatched);
    writer.disable_memo();
    Some(())
}

/// Outputs the pattern of a servlet's mapping, which is the string in `field`. Spring's dispatcher
/// is usually mapped to `/`. That is left out, since it would read as the route of the home page.
pub fn put_mapping(
    writer: &mut Writer<'_>,
    object: Register,
    field: Field,
    end: Label,
) -> Option<()> {
    writer.load_string([object, Text], field, end)?;
    if writer.jvm.class(SPRING_HOLDER).is_some() {
        let other = writer.label();
        writer.check_text("/", other)?;
        writer.jump(end);
        writer.place(other);
    }
    writer.put_text(Text, slot::ROUTE, end)
}
