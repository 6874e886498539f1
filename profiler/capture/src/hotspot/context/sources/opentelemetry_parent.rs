//! Reads what a span of jprof's own needs to join an OpenTelemetry trace: the current span, whether
//! the trace is sampled, the tracer's clock, and the name of its service.
//!
//! Each part is left out on its own if a release lacks a class or a field.

use crate::hotspot::context::{
    output::slot,
    recipe::{
        Label,
        Register::{A as Array, B as Item, C as Span, D as Ids, Text},
        Writer,
    },
};

/// These four are in the API's package, which the Java agent renames.
const FLAGS: &str = "api/trace/ImmutableTraceFlags";
const PAIRS: &str = "api/internal/ImmutableKeyValuePairs";
const ATTRIBUTES: &str = "api/common/ArrayBackedAttributes";
const ATTRIBUTE_KEY: &str = "api/internal/InternalAttributeKeyImpl";
const CLOCK: &str = "io/opentelemetry/sdk/trace/AnchoredClock";
const RESOURCE: &str = "io/opentelemetry/sdk/resources/Resource";
const RESOURCE_CLASS: &str = "io/opentelemetry/sdk/resources/AutoValue_Resource";
/// The classes that extend `Object`. The other two are found as their subclasses.
pub const CLASSES: [&str; 5] = [FLAGS, PAIRS, ATTRIBUTE_KEY, CLOCK, RESOURCE];

pub struct ParentClasses<'a> {
    pub package: &'a str,
    /// The class of a span's ids, and those of recorded spans.
    pub ids: u64,
    pub recorded: &'a [u64],
}

impl ParentClasses<'_> {
    /// Outputs the `Parent` for the current span, which is in `Span` and has its ids in `Ids`.
    pub fn put_parent(&self, writer: &mut Writer<'_>) {
        writer.all_or_nothing(|writer, _| {
            writer.put_string(Ids, (self.ids, "spanId"), slot::CURRENT_SPAN)
        });
        writer.all_or_nothing(|writer, end| {
            let flags = self.api_class(writer, FLAGS)?;
            writer.load_field([Ids, Item], (self.ids, "traceFlags"), end)?;
            writer.check_class(Item, flags, end);
            writer.put_number(Item, (flags, "byteRep"), 1, slot::TRACE_FLAGS)
        });
        self.with_field_of_span(writer, "clock", CLOCK, |writer, clock, end| {
            writer.check_class(Item, clock, end);
            writer.put_long(Item, (clock, "epochNanos"), slot::CLOCK_TIME)?;
            writer.put_long(Item, (clock, "nanoTime"), slot::CLOCK_NANO_TIME)
        });
    }

    /// Outputs the name of the service of the span in `Span`. This overwrites the array's index.
    pub fn put_service_name(&self, writer: &mut Writer<'_>) {
        self.with_field_of_span(writer, "resource", RESOURCE, |writer, resource, end| {
            let resource = writer.jvm.subclass(resource, RESOURCE_CLASS)?;
            let pairs = self.api_class(writer, PAIRS)?;
            let attributes =
                writer.jvm.subclass(pairs, &format!("{}{ATTRIBUTES}", self.package))?;
            let key = self.api_class(writer, ATTRIBUTE_KEY)?;
            writer.check_class(Item, resource, end);
            writer.load_field([Item, Item], (resource, "attributes"), end)?;
            writer.check_class(Item, attributes, end);
            writer.load_field([Item, Array], (attributes, "data"), end)?;
            writer.rewind(Array);
            let (search, next) = (writer.here(), writer.label());
            writer.load_element([Array, Item], 0, end);
            writer.check_class(Item, key, next);
            writer.load_string([Item, Text], (key, "key"), next)?;
            writer.check_text("service.name", next)?;
            writer.load_element([Array, Text], 1, end);
            writer.check_string(Text, end)?;
            writer.put_text(Text, slot::SERVICE_NAME, end)?;
            writer.jump(end);
            writer.place(next);
            writer.advance(Array, 2, search);
            Some(())
        });
    }

    /// Returns the copy of one of the API's classes that goes with the span's ids.
    fn api_class(&self, writer: &Writer<'_>, name: &str) -> Option<u64> {
        let copies = writer.jvm.classes(&format!("{}{name}", self.package));
        copies.into_iter().find(|it| writer.jvm.have_same_loader([*it, self.ids]))
    }

    /// If the span in `Span` is recorded, loads its `field` into `Item` and goes on with the steps of
    /// `write`. That gets the SDK's class of this name, and the label of the end.
    fn with_field_of_span(
        &self,
        writer: &mut Writer<'_>,
        field: &'static str,
        class_name: &str,
        write: impl Fn(&mut Writer<'_>, u64, Label) -> Option<()>,
    ) {
        for span in self.recorded.iter().copied() {
            writer.all_or_nothing(|writer, end| {
                let mut copies = writer.jvm.classes(class_name).into_iter();
                let class = copies.find(|it| writer.jvm.have_same_loader([*it, span]))?;
                writer.check_class(Span, span, end);
                writer.load_field([Span, Item], (span, field), end)?;
                write(writer, class, end)
            });
        }
    }
}
