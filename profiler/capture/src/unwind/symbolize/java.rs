//! Names for one JVM's generated code. A wrong name is worse than none, so each is read after
//! the sample, and before a check that the code is still the code that was sampled.

use std::{collections::hash_map::Entry, mem, num::NonZeroUsize, ops::Range, sync::Arc};

use foldhash::HashMap;
use jprof_common::{
    code_cache::{BLOB_STUB, Blob, blob_containing},
    method::symbol_hash,
    record::{Frame, FrameKind},
};
use jprof_model::frames::{Function, Kind, Line, Location, STALE_CODE, names};
use lru::LruCache;

use crate::{
    hotspot::{DebugInfo, Inlining, JavaMethod, Jvm, Scope, ScopeTable},
    target::{
        budget::cache::{Cache, bounded},
        process::Remote,
    },
    unwind::walker::Code,
};

const CACHED_METHODS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();
/// The caches are emptied when their methods take this much. A limit on entries is not enough,
/// since one method can be huge.
const MAX_METHOD_BYTES: usize = 32 << 20;
const CACHED_NMETHODS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const CACHED_LOCATIONS: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();
/// Code that was first sampled a moment ago has few cached locations, so it would lose the most if it
/// were freed. The scopes of this many such nmethods are copied.
const COPIED_NMETHODS: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// About how much an entry takes in any of the three caches, beside its texts.
const ENTRY_BYTES: usize = 300;
/// Even with `DebugNonSafepoints`, these JDKs record no scopes for the call of an array copy.
const LOSING_LEAF_CALLS: Range<u32> = 9..21;

/// An address, and the cookie or compile id of what was there.
type Identity = (u64, u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// Leaves out the parts of names that change from run to run, so that the profiles of different
    /// runs merge.
    #[default]
    Stable,
    /// Spells names like `Stable`, and adds each method's descriptor, which costs further reads.
    WithDescriptors,
    /// Spells names as Java's own stack traces do.
    Verbatim,
}

impl Spelling {
    fn function(self, method: &JavaMethod, descriptor: String) -> Function {
        let file = method.source_file.clone().unwrap_or_default();
        if self == Self::Verbatim {
            return Function { name: method.full_name(), file, descriptor };
        }
        // The package's folders are added, so that tools find the file from the root of a source
        // tree.
        let file = match method.class.rsplit_once('/') {
            Some((package, _)) if !file.is_empty() => format!("{package}/{file}"),
            _ => file,
        };
        Function { name: names::method(&method.class, &method.name), file, descriptor }
    }
}

/// A JVM as it is seen after one sample.
pub struct View<'a> {
    jvm: &'a Jvm,
    /// The JVM's memory behind a cache, for every read but the checks that code is still alive.
    cached: Remote,
    /// The time of the sample.
    time: u64,
}

impl<'a> View<'a> {
    pub fn new(code: &'a Code, time: u64) -> Self {
        Self { jvm: &code.jvm, cached: code.cached_memory(), time }
    }
}

struct Method {
    java: JavaMethod,
    function: Arc<Function>,
    first_seen: u64,
}

impl Method {
    fn line(&self, bytecode_index: u32, kind: Kind) -> Line {
        let kind = if self.java.is_native && kind == Kind::Interpreted {
            Kind::NativeMethod
        } else {
            kind
        };
        Line { function: self.function.clone(), number: self.java.line_at(bytecode_index), kind }
    }
}

struct Nmethod {
    /// The address of the nmethod's `Method`.
    address: u64,
    method: Arc<Method>,
    kind: Kind,
    debug_info: Option<DebugInfo>,
    is_approximate: bool,
    /// The inlined methods, by address. An nmethod keeps them alive, so they need no check of their
    /// own.
    inlined: HashMap<u64, Arc<Method>>,
    has_been_top_frame: bool,
    first_seen: u64,
}

struct Methods {
    cache: LruCache<Identity, Arc<Method>>,
    /// The methods that were read for the frame at hand. They are cached only if its code proves to
    /// be alive.
    unchecked: Vec<(Identity, Arc<Method>)>,
    /// The addresses that the frame at hand has added to its nmethod's inlined methods. They are
    /// wrong if the code has been freed.
    unchecked_inlined: Vec<u64>,
    bytes_read: usize,
    spelling: Spelling,
}

impl Methods {
    fn read(&mut self, view: &View<'_>, identity: Identity) -> Option<Arc<Method>> {
        if let Some(known) = self.cache.get(&identity) {
            return Some(known.clone());
        }
        let (methods, memory) = (&view.jvm.methods, &view.cached);
        let descriptor = match self.spelling {
            Spelling::WithDescriptors => methods.descriptor(memory, identity.0).unwrap_or_default(),
            Spelling::Stable | Spelling::Verbatim => String::new(),
        };
        let java = methods.read(memory, identity.0)?;
        let function = Arc::new(self.spelling.function(&java, descriptor));
        let method = Arc::new(Method { java, function, first_seen: view.time });
        self.unchecked.push((identity, method.clone()));
        Some(method)
    }

    /// Reads whichever method is at `address` now.
    fn read_current(&mut self, view: &View<'_>, address: u64) -> Option<Arc<Method>> {
        self.read(view, (address, view.jvm.methods.identify(&view.cached, address)?.cookie))
    }

    fn keep_unchecked(&mut self) {
        for (identity, method) in self.unchecked.drain(..) {
            self.bytes_read += method.java.size() + method.function.descriptor.len();
            self.cache.put(identity, method);
        }
    }
}

#[derive(Clone)]
pub struct Located {
    pub location: Location,
    /// Whether the pc is between the safepoints of code that records its inlining only at
    /// safepoints.
    pub is_approximate: bool,
}

impl Located {
    fn exact(lines: Vec<Line>) -> Self {
        Self { location: Location { lines, native: None }, is_approximate: false }
    }
}

pub struct JavaSymbols {
    methods: Methods,
    nmethods: LruCache<Identity, Nmethod>,
    locations: LruCache<Frame, Located>,
    copies: LruCache<Identity, ScopeTable>,
}

impl Default for JavaSymbols {
    fn default() -> Self {
        Self::new(Spelling::Stable)
    }
}

impl Cache for JavaSymbols {
    fn bytes(&self) -> usize {
        let entries = self.methods.cache.len() + self.nmethods.len() + self.locations.len();
        let copies: usize = self.copies.iter().map(|(_, it)| it.bytes()).sum();
        self.methods.bytes_read + entries * ENTRY_BYTES + copies
    }

    fn empty(&mut self) {
        *self = Self::new(self.methods.spelling);
    }
}

impl JavaSymbols {
    pub fn new(spelling: Spelling) -> Self {
        Self {
            methods: Methods {
                cache: bounded(CACHED_METHODS),
                unchecked: Vec::new(),
                unchecked_inlined: Vec::new(),
                bytes_read: 0,
                spelling,
            },
            nmethods: bounded(CACHED_NMETHODS),
            locations: bounded(CACHED_LOCATIONS),
            copies: bounded(COPIED_NMETHODS),
        }
    }

    /// Returns a frame's methods and lines, or `None` if its code is gone and its method was never
    /// read.
    pub fn locate(&mut self, view: &View<'_>, frame: Frame) -> Option<Located> {
        let jvm = view.jvm;
        if self.methods.bytes_read > MAX_METHOD_BYTES {
            self.empty();
        }
        if let Some(known) = self.locations.get(&frame) {
            return Some(known.clone());
        }
        self.methods.unchecked.clear();
        self.methods.unchecked_inlined.clear();
        let named = |name, kind| Located::exact(Location::named(name, kind).lines);
        let located = match frame.kind() {
            FrameKind::Interpreted => return self.interpreted(view, frame),
            FrameKind::Compiled => self.compiled(view, frame)?,
            FrameKind::ContinuationEntry => {
                Located::exact(vec![continuation_entry(self.methods.spelling)])
            }
            FrameKind::Class => named(class_name(jvm, &frame)?, Kind::Class),
            _ => named(stub_name(jvm, &frame)?, Kind::Stub),
        };
        Some(self.locations.get_or_insert(frame, || located).clone())
    }

    /// Returns the addresses of the nmethods that have been in samples.
    pub fn nmethods(&self) -> impl Iterator<Item = u64> {
        self.nmethods.iter().map(|((address, _), _)| *address)
    }

    /// Returns whether this very code is known to have been at its address before `time`.
    pub fn knew_at(&self, frame: &Frame, time: u64) -> bool {
        let identity = (frame.address, frame.identity);
        let first_seen = match frame.kind() {
            FrameKind::Compiled => self.nmethods.peek(&identity).map(|it| it.first_seen),
            _ => self.methods.cache.peek(&identity).map(|it| it.first_seen),
        };
        first_seen.is_some_and(|first_seen| first_seen < time)
    }

    fn interpreted(&mut self, view: &View<'_>, frame: Frame) -> Option<Located> {
        let (jvm, methods) = (view.jvm, &mut self.methods);
        let method = methods.read(view, (frame.address, frame.identity))?;
        if !methods.unchecked.is_empty() {
            let now = jvm.methods.identify(&jvm.memory.cached(), frame.address);
            now.filter(|it| it.cookie == frame.identity)?;
            methods.keep_unchecked();
        }
        Some(Located::exact(vec![method.line(frame.position(), Kind::Interpreted)]))
    }

    fn compiled(&mut self, view: &View<'_>, frame: Frame) -> Option<Located> {
        let identity = (frame.address, frame.identity);
        let is_new = !self.nmethods.contains(&identity);
        let read = || Nmethod::read(view, identity, &mut self.methods).ok_or(());
        let nmethod = self.nmethods.try_get_or_insert_mut(identity, read).ok()?;
        let mut located = nmethod.locate(view, frame, &mut self.methods);
        let is_new_top =
            frame.is_interrupted() && !mem::replace(&mut nmethod.has_been_top_frame, true);
        let info = nmethod.debug_info.as_ref().filter(|_| is_new_top);
        let copy = info.and_then(|it| it.copy_if_small(&view.cached));
        let has_read = is_new || nmethod.debug_info.is_some();
        let header = || view.jvm.live_nmethod(frame.address, frame.identity);
        if !has_read || header().is_some_and(|it| it.method().is_some()) {
            self.methods.keep_unchecked();
            if let Some(copy) = copy {
                self.copies.put(identity, copy);
            }
        } else if is_new {
            return self.nmethods.pop(&identity).and(None);
        } else {
            nmethod.inlined.retain(|address, _| !self.methods.unchecked_inlined.contains(address));
            located.location.lines = nmethod.lines_when_freed(frame, self.copies.peek(&identity));
        }
        Some(located)
    }
}

impl Nmethod {
    fn read(view: &View<'_>, identity: Identity, methods: &mut Methods) -> Option<Self> {
        let View { jvm, cached, time } = view;
        let header = jvm.nmethod_header(cached, identity.0, identity.1)?;
        let address = header.method()?;
        let kind = match header.tier() {
            Some(1..=3) => Kind::C1,
            Some(4) => Kind::C2,
            _ => Kind::NativeMethod,
        };
        let method = methods.read_current(view, address)?;
        let debug_info = header.debug_info().filter(|_| kind != Kind::NativeMethod);
        let is_approximate = debug_info.is_some()
            && match jvm.inlining {
                Inlining::AtSafepoints => true,
                Inlining::InLaterCode => header.has_scopes_between_safepoints(cached) != Some(true),
                Inlining::Everywhere => false,
            };
        Some(Self {
            address,
            method,
            kind,
            debug_info,
            is_approximate,
            inlined: HashMap::default(),
            has_been_top_frame: false,
            first_seen: *time,
        })
    }

    /// Returns the nmethod's own method without a line. It is certain even where the line and the
    /// inlining are not.
    fn own_line(&self) -> Line {
        Line { number: 0, ..self.method.line(0, self.kind) }
    }

    fn locate(&mut self, view: &View<'_>, frame: Frame, methods: &mut Methods) -> Located {
        let View { jvm, cached, .. } = view;
        let pc = frame.address.wrapping_add(frame.position().into());
        let info = self.debug_info.as_ref();
        let place = info.and_then(|it| it.place_at(cached, pc, frame.is_interrupted()));
        let has_own_scopes = !frame.is_interrupted() && place.is_some_and(|it| it.end == pc);
        // The scopes of a later instruction are a fair guess for the top frame. For the caller of a
        // stub, they would show a call that was never made.
        let is_certain =
            has_own_scopes || !(self.is_approximate || LOSING_LEAF_CALLS.contains(&jvm.version));
        let place = place.filter(|_| frame.is_interrupted() || is_certain);
        let scopes = info.zip(place).and_then(|(info, place)| info.scopes_of(cached, place));
        let lines = self.lines(&scopes.unwrap_or_default(), |address| {
            methods.unchecked_inlined.push(address);
            methods.read_current(view, address)
        });
        let lines = lines.unwrap_or_else(|| vec![self.own_line()]);
        Located { is_approximate: self.is_approximate && !has_own_scopes, ..Located::exact(lines) }
    }

    /// Locates a frame with what was read while the code was alive. If that is too little, a marker
    /// stands for the inlined methods. The nmethod's own method alone would get its callees' time, or
    /// show a call that was never made.
    fn lines_when_freed(&mut self, frame: Frame, copy: Option<&ScopeTable>) -> Vec<Line> {
        let pc = frame.address.wrapping_add(frame.position().into());
        let scopes = copy.filter(|_| frame.is_interrupted()).map(|it| it.at_instruction(pc));
        scopes.and_then(|it| self.lines(it, |_| None)).unwrap_or_else(|| {
            let mut lines = Location::named(STALE_CODE, Kind::Marker).lines;
            lines.push(self.own_line());
            lines
        })
    }

    /// Returns a line for each scope, or the nmethod's own method if there is no scope. `read` gives the
    /// inlined methods that are not known yet.
    fn lines(
        &mut self,
        scopes: &[Scope],
        mut read: impl FnMut(u64) -> Option<Arc<Method>>,
    ) -> Option<Vec<Line>> {
        let Some((outermost, inner)) = scopes.split_last() else {
            return Some(vec![self.own_line()]);
        };
        // Any chain that is read rightly ends in the nmethod's own method.
        if outermost.method != self.address {
            return None;
        }
        let own = self.method.line(outermost.bytecode_index, self.kind);
        let lines = inner.iter().map(|scope| {
            let method = match self.inlined.entry(scope.method) {
                _ if scope.method == self.address => &self.method,
                Entry::Occupied(known) => &*known.into_mut(),
                Entry::Vacant(new) => &*new.insert(read(scope.method)?),
            };
            Some(method.line(scope.bytecode_index, Kind::Inlined))
        });
        lines.chain([Some(own)]).collect()
    }
}

fn continuation_entry(spelling: Spelling) -> Line {
    let method =
        JavaMethod::native("jdk/internal/vm/Continuation", "enterSpecial", "Continuation.java");
    let function = spelling.function(&method, "(Ljdk/internal/vm/Continuation;ZZ)V".into());
    Line { function: Arc::new(function), number: 0, kind: Kind::NativeMethod }
}

fn class_name(jvm: &Jvm, frame: &Frame) -> Option<String> {
    let name = jvm.methods.symbol(&jvm.memory, frame.address)?;
    let is_same = symbol_hash(&jvm.memory, &jvm.layout.method, frame.address)? == frame.identity;
    is_same.then(|| names::class(&name))
}

fn stub_name(jvm: &Jvm, frame: &Frame) -> Option<String> {
    let pc = frame.address;
    let is_same =
        |blob: &Blob| blob.kind == BLOB_STUB && [0, blob.identity].contains(&frame.identity);
    let blob = blob_containing(&jvm.memory, &jvm.layout, pc).filter(is_same)?;
    let name = jvm.blobs.header(&jvm.memory, &blob)?.name(&jvm.memory)?;
    let own_name = crate::hotspot::is_stub_collection(&name)
        .then(|| jvm.stubs.find(&jvm.memory, pc))
        .flatten();
    Some(own_name.map_or(name, |stub| stub.name))
}
