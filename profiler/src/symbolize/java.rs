//! Names for one JVM's generated code. A wrong name is worse than none, so each is read after
//! the sample, and before a check that the code is still the code that was sampled.

use std::{num::NonZeroUsize, ops::Range, sync::Arc};

use foldhash::HashMap;
use jprof_common::{
    code_cache::{BLOB_STUB, Blob, blob_containing},
    method::symbol_hash,
    record::{Frame, FrameKind},
};
use lru::LruCache;

use crate::{
    budget::cache::{Cache, bounded},
    frames::{Function, Kind, Line, Location, STALE_CODE, names},
    hotspot::{DebugInfo, Inlining, JavaMethod, Jvm},
    process::Remote,
};

const CACHED_METHODS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();
/// Counting entries is not enough, as a method can be huge. Past this, all caches start afresh.
const MAX_METHOD_BYTES: usize = 32 << 20;
const CACHED_NMETHODS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const CACHED_LOCATIONS: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();
/// About what an entry of any of the three takes, beside its texts.
const ENTRY_BYTES: usize = 300;
/// Even with `DebugNonSafepoints`, these JDKs record no scopes for the call of an array copy.
const LOSING_LEAF_CALLS: Range<u32> = 9..21;

/// An address, and the cookie or compile id of what was there.
type Identity = (u64, u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// So that the profiles of different runs merge.
    #[default]
    Stable,
    /// The same, with the descriptors that cost further reads.
    WithDescriptors,
    /// As Java's own stack traces do.
    Verbatim,
}

impl Spelling {
    fn function(self, method: &JavaMethod, descriptor: String) -> Function {
        let file = method.source_file.clone().unwrap_or_default();
        if self == Self::Verbatim {
            return Function { name: method.full_name(), file, descriptor };
        }
        // With its folders, tools find the file from the root of a source tree.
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
    /// For all reads but the checks.
    cached: Remote,
    /// That of the sample.
    time: u64,
}

impl<'a> View<'a> {
    pub fn new(jvm: &'a Jvm, time: u64) -> Self {
        Self { jvm, cached: jvm.memory.cached(), time }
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
    /// That of its `Method`.
    address: u64,
    method: Arc<Method>,
    kind: Kind,
    debug_info: Option<DebugInfo>,
    is_approximate: bool,
    /// An nmethod keeps its methods alive, so these need no check of their own.
    inlined: HashMap<u64, Arc<Method>>,
    first_seen: u64,
}

struct Methods {
    cache: LruCache<Identity, Arc<Method>>,
    bytes_read: usize,
    spelling: Spelling,
}

impl Methods {
    fn read(
        &mut self,
        view: &View<'_>,
        identity: Identity,
        is_alive: impl Fn() -> bool,
    ) -> Option<Arc<Method>> {
        let mut read = || {
            let (methods, memory) = (&view.jvm.methods, &view.cached);
            let descriptor = match self.spelling {
                Spelling::WithDescriptors => {
                    methods.descriptor(memory, identity.0).unwrap_or_default()
                }
                Spelling::Stable | Spelling::Verbatim => String::new(),
            };
            let java = methods.read(memory, identity.0).filter(|_| is_alive())?;
            self.bytes_read += java.size() + descriptor.len();
            let function = Arc::new(self.spelling.function(&java, descriptor));
            Some(Arc::new(Method { java, function, first_seen: view.time }))
        };
        self.cache.try_get_or_insert(identity, || read().ok_or(())).ok().cloned()
    }
}

#[derive(Clone)]
pub struct Located {
    pub location: Location,
    /// Whether it is between the safepoints of code that records its inlining only at those.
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
}

impl Default for JavaSymbols {
    fn default() -> Self {
        Self::new(Spelling::Stable)
    }
}

impl Cache for JavaSymbols {
    fn bytes(&self) -> usize {
        let entries = self.methods.cache.len() + self.nmethods.len() + self.locations.len();
        self.methods.bytes_read + entries * ENTRY_BYTES
    }

    fn empty(&mut self) {
        *self = Self::new(self.methods.spelling);
    }
}

impl JavaSymbols {
    pub fn new(spelling: Spelling) -> Self {
        Self {
            methods: Methods { cache: bounded(CACHED_METHODS), bytes_read: 0, spelling },
            nmethods: bounded(CACHED_NMETHODS),
            locations: bounded(CACHED_LOCATIONS),
        }
    }

    /// `None` if the code is gone, and its method was never read.
    pub fn locate(&mut self, view: &View<'_>, frame: Frame) -> Option<Located> {
        let jvm = view.jvm;
        if self.methods.bytes_read > MAX_METHOD_BYTES {
            self.empty();
        }
        if let Some(known) = self.locations.get(&frame) {
            return Some(known.clone());
        }
        let named = |name, kind| Located::exact(Location::named(name, kind).lines);
        let located = match frame.kind() {
            FrameKind::Interpreted => {
                let now = || jvm.methods.identify(&jvm.memory, frame.address);
                let is_alive = || now().is_some_and(|it| it.cookie == frame.identity);
                let method = self.methods.read(view, (frame.address, frame.identity), is_alive)?;
                return Some(Located::exact(vec![
                    method.line(frame.position(), Kind::Interpreted),
                ]));
            }
            FrameKind::Compiled => self.compiled(view, frame)?,
            FrameKind::ContinuationEntry => {
                Located::exact(vec![continuation_entry(self.methods.spelling)])
            }
            FrameKind::Class => named(class_name(jvm, &frame)?, Kind::Class),
            _ => named(stub_name(jvm, &frame)?, Kind::Stub),
        };
        Some(self.locations.get_or_insert(frame, || located).clone())
    }

    /// The addresses of the nmethods that samples have had.
    pub fn nmethods(&self) -> impl Iterator<Item = u64> {
        self.nmethods.iter().map(|((address, _), _)| *address)
    }

    /// Whether this very code was already at its address at `time`.
    pub fn knew_at(&self, frame: &Frame, time: u64) -> bool {
        let identity = (frame.address, frame.identity);
        let first_seen = match frame.kind() {
            FrameKind::Compiled => self.nmethods.peek(&identity).map(|it| it.first_seen),
            _ => self.methods.cache.peek(&identity).map(|it| it.first_seen),
        };
        first_seen.is_some_and(|first_seen| first_seen < time)
    }

    fn compiled(&mut self, view: &View<'_>, frame: Frame) -> Option<Located> {
        let (View { jvm, cached, time }, methods) = (view, &mut self.methods);
        let is_alive = || {
            jvm.live_nmethod(frame.address, frame.identity).is_some_and(|it| it.method().is_some())
        };
        let mut current_method = |address| {
            methods.read(view, (address, jvm.methods.identify(cached, address)?.cookie), is_alive)
        };
        let nmethod = self.nmethods.try_get_or_insert_mut((frame.address, frame.identity), || {
            let header = jvm.nmethod_header(cached, frame.address, frame.identity).ok_or(())?;
            let address = header.method().ok_or(())?;
            let kind = match header.tier() {
                Some(1..=3) => Kind::C1,
                Some(4) => Kind::C2,
                _ => Kind::NativeMethod,
            };
            let method = current_method(address).filter(|_| is_alive()).ok_or(())?;
            let debug_info = header.debug_info().filter(|_| kind != Kind::NativeMethod);
            let is_approximate = debug_info.is_some()
                && match jvm.inlining {
                    Inlining::AtSafepoints => true,
                    Inlining::InLaterCode => {
                        header.has_scopes_between_safepoints(cached) != Some(true)
                    }
                    Inlining::Everywhere => false,
                };
            let inlined = HashMap::from_iter([(address, method.clone())]);
            Ok::<_, ()>(Nmethod {
                address,
                method,
                kind,
                debug_info,
                is_approximate,
                inlined,
                first_seen: *time,
            })
        });
        let nmethod = nmethod.ok()?;

        let pc = frame.address.wrapping_add(frame.position().into());
        let is_own = |it: &DebugInfo| !frame.is_interrupted() && it.ends_a_range(cached, pc);
        let has_own_scopes = nmethod.debug_info.as_ref().is_some_and(is_own);
        let is_approximate = nmethod.is_approximate && !has_own_scopes;
        // The scopes of a later instruction are a fair guess for the top frame. As a stub's caller,
        // they would show a call that was never made.
        let is_certain =
            has_own_scopes || !(nmethod.is_approximate || LOSING_LEAF_CALLS.contains(&jvm.version));
        let debug_info =
            nmethod.debug_info.as_ref().filter(|_| frame.is_interrupted() || is_certain);
        let scopes = debug_info.and_then(|it| it.scopes_at(cached, pc, frame.is_interrupted()));
        // Any chain that is read rightly ends in the nmethod's own method.
        let scopes = scopes.filter(|it| it.last().is_some_and(|it| it.method == nmethod.address));
        let lines = scopes.unwrap_or_default().into_iter().map(|scope| {
            let method = nmethod
                .inlined
                .get(&scope.method)
                .cloned()
                .or_else(|| current_method(scope.method))?;
            nmethod.inlined.insert(scope.method, method.clone());
            Some(method.line(scope.bytecode_index, Kind::Inlined))
        });
        let mut lines = lines.collect::<Option<Vec<_>>>().unwrap_or_default();
        // The method itself is certain, even where its line and what it had inlined are not.
        let own_line = || Line { number: 0, ..nmethod.method.line(0, nmethod.kind) };
        if nmethod.debug_info.is_some() && !is_alive() {
            // At the top of a stack, what is left is still true. Further down, it would be a
            // call that was never made.
            let gap = (!frame.is_interrupted()).then(|| Location::named(STALE_CODE, Kind::Marker));
            lines = gap.into_iter().flat_map(|it| it.lines).chain([own_line()]).collect();
        }
        match lines.last_mut() {
            Some(outermost) => outermost.kind = nmethod.kind,
            None => lines.push(own_line()),
        }
        Some(Located { is_approximate, ..Located::exact(lines) })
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
