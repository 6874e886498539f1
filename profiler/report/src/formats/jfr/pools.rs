//! The constants of a chunk that is being written: threads, stacks, methods, classes and names.

use std::cmp::Reverse;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jprof_model::{
    attributes::{Attributes, AttributesId},
    frames::{Kind, Line, Location, TRUNCATED, Thread, names},
    request::Request,
    samples::Batch,
    state::State,
};

use super::{
    NATIVE_MODIFIER, NOT_JAVA,
    encoding::{Encoder, POOLS_EVENT},
    schema::{ATTRIBUTE_FIELDS, CONTEXT_FIELDS, FRAME_TYPES, THREAD_STATES, Type},
    usual_source,
};

/// JFR requires a descriptor for every method, but the other formats do not store one.
const UNKNOWN_DESCRIPTOR: &str = "()V";
/// jfrconv misreads a longer number where it expects an int.
const ADDRESS_MASK: u64 = (1 << 56) - 1;

/// The keys of a sample's stack, and of the class that was its leaf. A key of zero means none.
#[derive(Clone, Copy)]
pub struct StackKeys {
    pub stack: u64,
    pub class: u64,
}

/// A class's name, with its file and build id. Those are `None` if the class has its usual source
/// file.
type Class = (String, Option<(String, String)>);

pub struct Pools<'a> {
    batch: &'a Batch,
    /// The JDK's parser keeps the meaning that a key had in the previous chunk, so chunks alternate
    /// between odd and even keys.
    parity: u64,
    threads: IndexSet<&'a Thread, RandomState>,
    requests: IndexSet<&'a Request, RandomState>,
    attributes: IndexSet<&'a Attributes, RandomState>,
    stacks: IndexSet<Encoder, RandomState>,
    methods: IndexSet<[u64; 4], RandomState>,
    classes: IndexSet<Class, RandomState>,
    symbols: IndexSet<String, RandomState>,
    /// Maps the key of each native function to the lowest of its addresses. Frames store an offset
    /// from there, which takes fewer bytes.
    bases: IndexMap<u64, u64, RandomState>,
    /// The encoded frames of each location, or nothing until the location is first used.
    frames: Vec<Encoder>,
    thread_keys: Vec<u64>,
    stack_keys: Vec<Option<StackKeys>>,
}

fn key(parity: u64, index: usize) -> u64 {
    2 * index as u64 + 1 + parity
}

impl<'a> Pools<'a> {
    pub fn new(batch: &'a Batch, chunk_number: u64) -> Self {
        let table = &batch.table;
        let mut pools = Self {
            batch,
            parity: chunk_number % 2,
            threads: IndexSet::default(),
            requests: IndexSet::default(),
            attributes: IndexSet::default(),
            stacks: IndexSet::default(),
            methods: IndexSet::default(),
            classes: IndexSet::default(),
            symbols: IndexSet::default(),
            bases: IndexMap::default(),
            frames: vec![Encoder::default(); table.locations.len()],
            thread_keys: vec![0; table.threads.len()],
            stack_keys: vec![None; table.stacks.len()],
        };
        let mut is_used = vec![false; table.stacks.len()];
        let mut uses = vec![0_u64; table.locations.len()];
        for sample in &batch.samples {
            let stacks = sample
                .counterpart
                .map(|counterpart| counterpart.stack)
                .into_iter()
                .chain([sample.stack]);
            stacks.for_each(|stack| is_used[stack as usize] = true);
        }
        let used = table.stacks.iter().zip(is_used).filter(|(_, is_used)| *is_used);
        used.flat_map(|(stack, _)| stack).for_each(|location| uses[*location as usize] += 1);
        // The commonest methods get the shortest keys.
        let mut order = Vec::from_iter((0..uses.len()).filter(|index| uses[*index] != 0));
        order.sort_by_key(|index| Reverse(uses[*index]));
        let locations = order.into_iter().map(|index| &table.locations[index]);
        for location in locations.filter(|location| class_of(location).is_none()) {
            for line in &location.lines {
                let method = pools.method(location, line);
                if let Some(address) = address_of(location) {
                    let base = pools.bases.entry(method).or_insert(address);
                    *base = address.min(*base);
                }
            }
        }
        pools
    }

    pub fn thread(&mut self, index: u32) -> u64 {
        let known = &mut self.thread_keys[index as usize];
        if *known == 0 {
            *known = key(
                self.parity,
                self.threads.insert_full(&self.batch.table.threads[index as usize]).0,
            );
        }
        *known
    }

    pub fn request(&mut self, index: Option<u32>) -> u64 {
        self.batch
            .table
            .request(index)
            .map_or(0, |it| key(self.parity, self.requests.insert_full(it).0))
    }

    pub fn attributes(&mut self, id: Option<AttributesId>) -> u64 {
        let attributes = self.batch.table.attributes.get(id);
        attributes.map_or(0, |it| key(self.parity, self.attributes.insert_full(it).0))
    }

    pub fn is_under_concurrent_lock(&self, stack: u32) -> bool {
        let leaf = self.batch.table.lines(stack).next();
        leaf.is_some_and(|leaf| names::is_concurrent_lock(&leaf.function.name))
    }

    /// Returns the keys for a stack. A class at its leaf is moved to a field of the event, if the
    /// event has such a field.
    pub fn stack(&mut self, index: u32, has_class_field: bool) -> StackKeys {
        let table = &self.batch.table;
        let mut stack = &table.stacks[index as usize][..];
        let leaf_class = stack.first().and_then(|leaf| class_of(&table.locations[*leaf as usize]));
        let is_usual = has_class_field || leaf_class.is_none();
        if let Some(known) = self.stack_keys[index as usize].filter(|_| is_usual) {
            return known;
        }
        let mut class = 0;
        if let Some(name) = leaf_class.filter(|_| has_class_field) {
            (class, stack) = (self.class((names::class_in_jvm(name), None)), &stack[1..]);
        }
        let lines = || stack.iter().flat_map(|it| &table.locations[*it as usize].lines);
        let is_truncated = lines().next_back().is_some_and(|root| root.function.name == TRUNCATED);
        let mut trace = Encoder::default();
        trace.numbers(&[is_truncated.into(), lines().count() as u64]);
        for location in stack.iter().map(|it| *it as usize) {
            if self.frames[location].0.is_empty() {
                self.frames[location] = self.encode_frames(&table.locations[location]);
            }
            trace.append(&self.frames[location].0);
        }
        let keys = StackKeys { stack: key(self.parity, self.stacks.insert_full(trace).0), class };
        if is_usual {
            self.stack_keys[index as usize] = Some(keys);
        }
        keys
    }

    fn encode_frames(&mut self, location: &Location) -> Encoder {
        let mut frames = Encoder::default();
        for (depth, line) in location.lines.iter().enumerate() {
            let description = match line.kind {
                _ if depth + 1 < location.lines.len() => "Inlined",
                Kind::Interpreted => "Interpreted",
                Kind::C1 => "C1 compiled",
                Kind::C2 | Kind::Inlined | Kind::Java | Kind::NativeMethod => "JIT compiled",
                Kind::Kernel => "Kernel",
                Kind::Native if line.function.name.contains("::") => "C++",
                Kind::Native | Kind::Stub | Kind::Class | Kind::Marker => "Native",
            };
            let frame_type =
                FRAME_TYPES.iter().position(|it| *it == description).unwrap_or_default();
            let method = self.method(location, line);
            let offset =
                address_of(location).zip(self.bases.get(&method)).map_or(0, |(it, base)| it - base);
            frames.numbers(&[method, line.number.into(), offset, frame_type as u64]);
        }
        frames
    }

    fn method(&mut self, location: &Location, Line { function, kind, .. }: &Line) -> u64 {
        let (class, name, descriptor) =
            match function.name.rsplit_once('.').filter(|it| kind.is_java() && !it.0.is_empty()) {
                Some((class, name)) => {
                    let class = class.replace('.', "/");
                    let source = (function.file != usual_source(&class))
                        .then(|| (function.file.clone(), String::new()));
                    let descriptor = Some(&*function.descriptor).filter(|it| !it.is_empty());
                    ((class, source), name, descriptor.unwrap_or(UNKNOWN_DESCRIPTOR))
                }
                None => {
                    let library = location.native.as_ref().map(|(it, _)| {
                        (it.file_name().into(), Some((it.path.clone(), it.build_id.clone())))
                    });
                    (library.unwrap_or_default(), &*function.name, NOT_JAVA)
                }
            };
        let modifiers = if *kind == Kind::NativeMethod { NATIVE_MODIFIER } else { 0 };
        let method = [self.class(class), self.symbol(name), self.symbol(descriptor), modifiers];
        key(self.parity, self.methods.insert_full(method).0)
    }

    fn class(&mut self, class: Class) -> u64 {
        key(self.parity, self.classes.insert_full(class).0)
    }

    fn symbol(&mut self, text: &str) -> u64 {
        let index = self.symbols.get_index_of(text);
        key(self.parity, index.unwrap_or_else(|| self.symbols.insert_full(text.into()).0))
    }

    pub fn write(mut self, into: &mut Encoder, ticks: u64) {
        let parity = self.parity;
        let mut pools = EncodedPools::default();
        let keys = || (0..).map(move |index| key(parity, index));
        pools.add(Type::Request, keys().zip(std::mem::take(&mut self.requests)), |fields, it| {
            fields.text(&it.trace.text()).text(&it.span.text()).numbers(&[
                self.symbol(&it.name),
                it.start,
                it.end,
            ]);
            for index in 0..CONTEXT_FIELDS.len() {
                let texts = it.context.get(index).map(|(key, value)| [key, value]);
                fields.numbers(&texts.map_or([0; 2], |texts| texts.map(|text| self.symbol(text))));
            }
            fields.numbers(&[self.symbol(&it.route), it.call]);
        });
        let attributes = std::mem::take(&mut self.attributes);
        pools.add(Type::Attributes, keys().zip(attributes), |fields, attributes| {
            let mut pairs = attributes.iter().map(<[&str; 2]>::from);
            for _ in ATTRIBUTE_FIELDS {
                let texts = pairs.next();
                fields.numbers(&texts.map_or([0; 2], |texts| texts.map(|text| self.symbol(text))));
            }
        });
        let classes = std::mem::take(&mut self.classes);
        let mut packages = IndexSet::<_, RandomState>::default();
        pools.add(Type::Class, keys().zip(&classes), |fields, (name, _)| {
            let package =
                name.rsplit_once('/').filter(|_| !name.starts_with('[')).map_or("", |it| it.0);
            let package = key(parity, packages.insert_full(self.symbol(package)).0);
            fields.numbers(&[0, self.symbol(name), package, 0]);
        });
        let sources =
            keys().zip(&classes).filter_map(|(key, (_, source))| Some((key, source.as_ref()?)));
        pools.add(Type::Source, sources, |fields, (file, build_id)| {
            _ = fields.text(file).text(build_id)
        });
        pools.add(Type::Package, keys().zip(packages), |fields, name| _ = fields.number(name));
        pools.add(Type::Symbol, keys().zip(&self.symbols), |fields, text| _ = fields.text(text));
        pools.add(Type::Method, keys().zip(&self.methods), |fields, method| {
            _ = fields.numbers(method).number(0)
        });
        pools.add(Type::Code, self.bases.into_iter(), |fields, address| _ = fields.number(address));
        pools.add(Type::StackTrace, keys().zip(&self.stacks), |fields, trace| {
            _ = fields.append(&trace.0)
        });
        pools.add(Type::Thread, keys().zip(&self.threads), |fields, Thread { name, id, .. }| {
            fields.text(name).number(id.0.into()).text(name).number(0);
        });
        pools.add(Type::Process, keys().zip(&self.threads), |fields, it| {
            _ = fields.number(it.process.0.into())
        });
        pools.add(Type::FrameKind, (0..).zip(FRAME_TYPES), |fields, name| _ = fields.text(name));
        pools
            .add(Type::ThreadState, (1..).zip(THREAD_STATES), |fields, name| _ = fields.text(name));
        let has_states = self.batch.events.keys().any(|event| event.has_states());
        let states =
            State::ALL.into_iter().filter(|_| has_states).map(|it| (state_key(Some(it)), it));
        pools.add(Type::State, states, |fields, state| _ = fields.text(state.name()));
        // The two numbers after the time and the duration say that there are no earlier pools, and
        // that these are complete.
        into.event(POOLS_EVENT, |fields| {
            _ = fields.numbers(&[ticks, 0, 0, 1, pools.count]).append(&pools.bytes.0)
        });
    }
}

pub fn state_key(state: Option<State>) -> u64 {
    state.map_or(0, |state| state as u64 + 1)
}

fn address_of(location: &Location) -> Option<u64> {
    location.native.as_ref().map(|(_, address)| address & ADDRESS_MASK)
}

fn class_of(location: &Location) -> Option<&str> {
    let [Line { function, kind: Kind::Class, .. }] = &location.lines[..] else { return None };
    Some(function.name.as_str()).filter(|name| !name.is_empty())
}

#[derive(Default)]
struct EncodedPools {
    count: u64,
    bytes: Encoder,
}

impl EncodedPools {
    fn add<T>(
        &mut self,
        kind: Type,
        constants: impl Iterator<Item = (u64, T)>,
        mut encode: impl FnMut(&mut Encoder, T),
    ) {
        let constants = Vec::from_iter(constants);
        // The JDK refuses an empty pool.
        if !constants.is_empty() {
            self.count += 1;
            self.bytes.numbers(&[kind as u64, constants.len() as u64]);
            constants
                .into_iter()
                .for_each(|(key, constant)| encode(self.bytes.number(key), constant));
        }
    }
}
