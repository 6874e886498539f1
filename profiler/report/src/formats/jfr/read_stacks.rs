//! Turns a chunk's constants into threads and stacks, spelled as jprof spells them.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;
use jprof_model::{
    Pid,
    attributes::{Attributes, AttributesId},
    frames::{
        Function, Kind, Line, Location, Module, StackTable, TRUNCATED, Thread, UNKNOWN_CODE, names,
    },
    request::{MAX_CONTEXT_KEYS, Request, SpanId, TraceId},
};
use smallvec::SmallVec;

use super::{
    NATIVE_MODIFIER, NOT_JAVA,
    chunk::{Chunk, Column, FieldKey, Object, Reference},
    encoding::Decoder,
    metadata::Type,
    schema::{ATTRIBUTE_FIELDS, CODE, CONTEXT_FIELDS, PROCESS, SOURCE},
    usual_source,
};
use crate::formats::{
    ReadError,
    reading::{TableBuilder, check_depth},
};

/// async-profiler's descriptor for the kernel's functions.
const IN_KERNEL: &str = "(Lk;)L;";
const NO_STACK: &str = "[unknown: no stack]";

#[derive(Clone)]
struct Method {
    function: Arc<Function>,
    module: Option<Arc<Module>>,
    is_java: bool,
    is_native: bool,
    /// The address that the offsets in this function's frames count from.
    address: u64,
}

/// The type ids of the pools with which jprof adds to the standard constants.
#[derive(Clone, Copy)]
struct OwnPools {
    source: u64,
    process: u64,
    code: u64,
}

#[derive(Clone, Copy)]
struct RequestColumns {
    type_id: u64,
    trace: Column,
    span: Column,
    name: Column,
    route: Column,
    call: Column,
    start: Column,
    end: Column,
    context: [[Column; 2]; MAX_CONTEXT_KEYS],
}

impl RequestColumns {
    fn of(kind: &Type) -> Self {
        let column = |name| Column::of(kind, &[name]);
        Self {
            type_id: kind.id,
            trace: column("traceId"),
            span: column("spanId"),
            name: column("spanName"),
            route: column("route"),
            call: column("call"),
            start: column("spanStartEpochNanos"),
            end: column("spanEndEpochNanos"),
            context: CONTEXT_FIELDS.map(|pair| pair.map(column)),
        }
    }
}

/// Converts the constants of one chunk. Each map caches what a constant has been converted to.
pub struct StackReader<'a> {
    chunk: &'a Chunk<'a>,
    /// Only jprof's own files have these pools.
    own_pools: Option<OwnPools>,
    table: TableBuilder,
    threads: HashMap<Option<Reference>, u32>,
    requests: HashMap<Reference, Option<u32>>,
    attributes: HashMap<Reference, Option<AttributesId>>,
    stacks: HashMap<[Option<Reference>; 2], u32>,
    classes: HashMap<Reference, Option<u32>>,
    /// The key is the type and the bytes of the JFR frames that make up one physical frame.
    locations: HashMap<(u64, &'a [u8]), u32>,
    request_columns: Option<RequestColumns>,
    /// Many requests have the same few names and values, so they share the texts.
    texts: HashMap<Reference, Arc<str>>,
    methods: HashMap<Option<Reference>, Method>,
    frame_kinds: HashMap<Option<Reference>, Kind>,
}

impl<'a> StackReader<'a> {
    pub fn new(chunk: &'a Chunk<'a>) -> Self {
        let own_pools = match [SOURCE, PROCESS, CODE]
            .map(|name| chunk.type_named(name).map(|it| it.id))
        {
            [Some(source), Some(process), Some(code)] => Some(OwnPools { source, process, code }),
            _ => None,
        };
        Self {
            chunk,
            own_pools,
            table: TableBuilder::default(),
            threads: HashMap::default(),
            requests: HashMap::default(),
            attributes: HashMap::default(),
            stacks: HashMap::default(),
            classes: HashMap::default(),
            locations: HashMap::default(),
            request_columns: None,
            texts: HashMap::default(),
            methods: HashMap::default(),
            frame_kinds: HashMap::default(),
        }
    }

    pub fn finish(self) -> StackTable {
        self.table.finish()
    }

    /// Counts memory that the batch takes outside its table towards the table's limit.
    pub fn charge(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.table.charge(bytes)
    }

    fn constant(&mut self, reference: Option<Reference>) -> Result<Option<Object<'a>>, ReadError> {
        let Some(reference) = reference else { return Ok(None) };
        let Some((object, bytes)) = self.chunk.constant(reference)? else { return Ok(None) };
        self.table.charge(bytes).map(|()| Some(object))
    }

    /// Returns what one of jprof's own pools adds to the constant `to`. It is stored under the same
    /// key.
    fn addition(
        &mut self,
        pool: Option<u64>,
        to: Option<Reference>,
    ) -> Result<Option<Object<'a>>, ReadError> {
        self.constant(pool.zip(to.map(|(_, key)| key)))
    }

    pub fn text(
        &mut self,
        object: &Object<'a>,
        key: impl FieldKey,
    ) -> Result<Option<String>, ReadError> {
        Ok(self.borrowed_text(object, key)?.map(Cow::into_owned))
    }

    fn borrowed_text(
        &mut self,
        object: &Object<'a>,
        key: impl FieldKey,
    ) -> Result<Option<Cow<'a, str>>, ReadError> {
        let mut cost = 0;
        let text = self.chunk.text(object, key, &mut cost)?;
        self.table.charge(cost).map(|()| text)
    }

    fn shared_text(&mut self, object: &Object<'a>, column: Column) -> Result<Arc<str>, ReadError> {
        let reference = object.reference(column);
        if let Some(known) = reference.and_then(|it| self.texts.get(&it)) {
            return Ok(known.clone());
        }
        let text = Arc::<str>::from(self.borrowed_text(object, column)?.unwrap_or_default());
        self.texts.extend(reference.map(|it| (it, text.clone())));
        Ok(text)
    }

    pub fn thread(&mut self, reference: Option<Reference>) -> Result<u32, ReadError> {
        if let Some(known) = self.threads.get(&reference) {
            return Ok(*known);
        }
        let mut thread = Thread::named("");
        if let Some(stored) = self.constant(reference)? {
            let java_name = self.text(&stored, "javaName")?.filter(|name| !name.is_empty());
            thread.name = java_name.or(self.text(&stored, "osName")?).unwrap_or_default().into();
            thread.id = Pid(stored.number("osThreadId").unwrap_or(0) as u32);
            let process = self.addition(self.own_pools.map(|it| it.process), reference)?;
            thread.process = Pid(process.and_then(|it| it.number("pid")).unwrap_or(0) as u32);
        }
        Ok(*self.threads.entry(reference).or_insert(self.table.thread(thread)?))
    }

    pub fn request(&mut self, reference: Option<Reference>) -> Result<Option<u32>, ReadError> {
        let Some(reference) = reference.filter(|(_, key)| *key != 0) else { return Ok(None) };
        if let Some(known) = self.requests.get(&reference) {
            return Ok(*known);
        }
        let Some(stored) = self.constant(Some(reference))? else { return Ok(None) };
        self.request_columns.take_if(|it| it.type_id != stored.kind.id);
        let columns = *self.request_columns.get_or_insert_with(|| RequestColumns::of(stored.kind));
        let mut context = SmallVec::<[_; MAX_CONTEXT_KEYS]>::new();
        for [key, value] in columns.context {
            let key = self.shared_text(&stored, key)?;
            if !key.is_empty() {
                context.push((key, self.shared_text(&stored, value)?));
            }
        }
        let mut text = |column| self.borrowed_text(&stored, column).map(Option::unwrap_or_default);
        let request = Request {
            trace: TraceId::parse(&text(columns.trace)?).unwrap_or_default(),
            span: SpanId::parse(&text(columns.span)?).unwrap_or_default(),
            name: self.shared_text(&stored, columns.name)?,
            route: self.shared_text(&stored, columns.route)?,
            call: stored.number(columns.call).unwrap_or(0),
            start: stored.number(columns.start).unwrap_or(0),
            end: stored.number(columns.end).unwrap_or(0),
            context: context.into_iter().collect(),
            ..Request::default()
        };
        Ok(*self.requests.entry(reference).or_insert(self.table.request(request)?))
    }

    #[inline]
    pub fn attributes(
        &mut self,
        reference: Option<Reference>,
    ) -> Result<Option<AttributesId>, ReadError> {
        let Some(reference) = reference.filter(|(_, key)| *key != 0) else { return Ok(None) };
        if let Some(known) = self.attributes.get(&reference) {
            return Ok(*known);
        }
        let Some(stored) = self.constant(Some(reference))? else { return Ok(None) };
        let mut pairs = Vec::new();
        for [key, value] in ATTRIBUTE_FIELDS {
            if let Some(key) = self.borrowed_text(&stored, key)? {
                pairs.push((key, self.borrowed_text(&stored, value)?.unwrap_or_default()));
            }
        }
        let attributes = Attributes::new(pairs.iter().map(|(key, value)| (&**key, &**value)));
        Ok(*self.attributes.entry(reference).or_insert(self.table.attributes(&attributes)?))
    }

    /// Returns the index of a stack that has the frames of `trace`, and `class` as its leaf.
    pub fn stack(
        &mut self,
        trace: Option<Reference>,
        class: Option<Reference>,
    ) -> Result<u32, ReadError> {
        if let Some(known) = self.stacks.get(&[trace, class]) {
            return Ok(*known);
        }
        let mut stack =
            Vec::from_iter(class.map(|it| self.class_location(it)).transpose()?.flatten());
        if let Some(trace) = self.constant(trace)? {
            self.add_locations(&trace, &mut stack)?;
            let root = stack.last().and_then(|root| self.table.known(*root).lines.last());
            if trace.number("truncated") == Some(1)
                && root.is_none_or(|it| it.function.name != TRUNCATED)
            {
                stack.push(self.table.location(Location::named(TRUNCATED, Kind::Marker))?);
            }
        }
        if stack.is_empty() {
            stack.push(self.table.location(Location::named(NO_STACK, Kind::Marker))?);
        }
        Ok(*self.stacks.entry([trace, class]).or_insert(self.table.stack(&stack)?))
    }

    fn class_location(&mut self, reference: Reference) -> Result<Option<u32>, ReadError> {
        if let Some(known) = self.classes.get(&reference) {
            return Ok(*known);
        }
        let mut location = None;
        if let Some(class) = self.constant(Some(reference))? {
            let name = self.borrowed_text(&class, "name")?.unwrap_or_default();
            let name = names::class(self.as_in_jvm(&name));
            location = Some(self.table.location(Location::named(name, Kind::Class))?);
        }
        Ok(*self.classes.entry(reference).or_insert(location))
    }

    pub fn leaf(&self, stack: u32) -> Option<&str> {
        Some(
            &self.table.known(*self.table.known_stack(stack).first()?).lines.first()?.function.name,
        )
    }

    fn as_in_jvm<'n>(&self, class: &'n str) -> &'n str {
        if self.own_pools.is_some() { class } else { names::without_hidden_suffix(class) }
    }

    fn add_locations(&mut self, trace: &Object<'a>, stack: &mut Vec<u32>) -> Result<(), ReadError> {
        let frames = self.chunk.array(trace, "frames")?.filter(|it| !it.0.fields.is_empty());
        let Some((kind, count, mut rest)) = frames else { return Ok(()) };
        check_depth(count as usize)?;
        stack.reserve(count as usize);
        let mut physical = rest.0;
        for left in (0..count).rev() {
            let frame = self.chunk.object(kind, &mut rest)?;
            if self.frame_kind(&frame)? != Kind::Inlined || left == 0 {
                stack.push(self.location(kind, &physical[..physical.len() - rest.0.len()])?);
                physical = rest.0;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn frame_kind(&mut self, frame: &Object<'a>) -> Result<Kind, ReadError> {
        let reference = frame.reference("type");
        if let Some(known) = self.frame_kinds.get(&reference) {
            return Ok(*known);
        }
        let kind = match self.text(frame, "type")?.as_deref() {
            Some("Interpreted") => Kind::Interpreted,
            Some("C1 compiled") => Kind::C1,
            // The JDK does not tell its compilers apart.
            Some("JIT compiled") if self.chunk.type_named("jdk.GarbageCollection").is_none() => {
                Kind::C2
            }
            Some("Inlined") => Kind::Inlined,
            Some("Native" | "C++") => Kind::Native,
            Some("Kernel") => Kind::Kernel,
            _ => Kind::Java,
        };
        Ok(*self.frame_kinds.entry(reference).or_insert(kind))
    }

    fn location(&mut self, frame_type: &'a Type, frames: &'a [u8]) -> Result<u32, ReadError> {
        if let Some(known) = self.locations.get(&(frame_type.id, frames)) {
            return Ok(*known);
        }
        let mut location = Location::default();
        let mut rest = Decoder(frames);
        while !rest.0.is_empty() {
            let frame = self.chunk.object(frame_type, &mut rest)?;
            let number = (frame.number("lineNumber").unwrap_or(0) as i32).max(0) as u32;
            let offset = frame.number("bytecodeIndex").filter(|_| self.own_pools.is_some());
            let Method { function, module, is_java, is_native, address } =
                self.method(frame.reference("method"))?;
            let kind = match self.frame_kind(&frame)? {
                Kind::Inlined if is_java => Kind::Inlined,
                Kind::Native if is_java => Kind::NativeMethod,
                _ if is_java && is_native => Kind::NativeMethod,
                Kind::Kernel => Kind::Kernel,
                kind if is_java => kind,
                _ if module.is_some() => Kind::Native,
                _ if function.name.starts_with('[') => Kind::Marker,
                _ => Kind::Stub,
            };
            location.native = module
                .filter(|_| kind != Kind::Kernel)
                .map(|module| (module, address.wrapping_add(offset.unwrap_or(0))));
            location.lines.push(Line { function, number, kind });
        }
        Ok(*self.locations.entry((frame_type.id, frames)).or_insert(self.table.location(location)?))
    }

    fn method(&mut self, reference: Option<Reference>) -> Result<Method, ReadError> {
        if let Some(known) = self.methods.get(&reference) {
            return Ok(known.clone());
        }
        let mut function = Function { name: UNKNOWN_CODE.into(), ..Function::default() };
        let mut module = None;
        let mut is_java = false;
        let mut is_native = false;
        if let Some(stored) = self.constant(reference)? {
            let (name, descriptor) =
                (self.text(&stored, "name")?, self.text(&stored, "descriptor")?);
            let (name, descriptor) = (name.unwrap_or_default(), descriptor.unwrap_or_default());
            let (class, source) = self.class(stored.reference("type"))?;
            is_java = !class.is_empty() && ![NOT_JAVA, IN_KERNEL].contains(&&*descriptor);
            is_native = stored.number("modifiers").is_some_and(|it| it & NATIVE_MODIFIER != 0);
            if is_java {
                let usual = || self.own_pools.map(|_| usual_source(&class)).unwrap_or_default();
                let file = source.map_or_else(usual, |source| source.path);
                function = Function {
                    name: names::method(self.as_in_jvm(&class), &name),
                    file,
                    descriptor,
                };
            } else {
                let by_name =
                    (!class.is_empty()).then(|| Module { path: class, build_id: String::new() });
                (function.name, module) = (name, source.or(by_name).map(Arc::new));
            }
        }
        let address = self
            .addition(self.own_pools.map(|it| it.code), reference)?
            .and_then(|it| it.number("address"))
            .unwrap_or(0);
        let method = Method { function: Arc::new(function), module, is_java, is_native, address };
        Ok(self.methods.entry(reference).or_insert(method).clone())
    }

    /// Returns a class's name, and the file that jprof has stored for it.
    fn class(
        &mut self,
        reference: Option<Reference>,
    ) -> Result<(String, Option<Module>), ReadError> {
        let Some(class) = self.constant(reference)? else { return Ok(Default::default()) };
        let name = self.text(&class, "name")?.unwrap_or_default();
        let Some(source) = self.addition(self.own_pools.map(|it| it.source), reference)? else {
            return Ok((name, None));
        };
        let [path, build_id] = [self.text(&source, "file")?, self.text(&source, "buildId")?]
            .map(Option::unwrap_or_default);
        Ok((name, Some(Module { path, build_id })))
    }
}
