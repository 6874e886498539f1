//! A fake JVM, which has just enough memory for the unwinder.

use std::collections::{BTreeMap, HashMap};

use jprof_common::{
    arch::{Arch, FP, SP, aarch64, x86_64},
    layout::{AddressRange, BlobLayout, CodeHeap, JvmLayout, MethodLayout, ThreadLayout},
    memory::Memory,
    record::{Frame, FrameKind, MAX_FRAMES, Outcome},
    rule::{CodeId, Mapping, Rule},
    unwind::{MAX_STEPS, Start, Target, Walk},
};

pub const CODE: u64 = 0x1000_0000;
pub const INTERPRETER: u64 = CODE + 0x100;
pub const CALL_STUB: u64 = CODE + 0x900;
pub const LIBRARY: u64 = 0x7000_0000;
pub const STACK: u64 = 0x8000_0000;
pub const DEOPT_HANDLER: u64 = 0xf0;
const SEGMENT_MAP: u64 = 0x2000_0000;
const NAMES: u64 = 0x3000_0000;
const BLOCK_HEADER: u64 = 16;

#[derive(Clone)]
pub struct FakeJvm<const IS_AARCH64: bool = false> {
    pub bytes: BTreeMap<u64, u8>,
    /// The rules, keyed by the address at which the unwinder asks for them.
    pub rules: HashMap<u64, Rule>,
    pub start: Start,
    pub layout: JvmLayout,
    pub walk: Box<Walk>,
    /// Where the next frame goes. Frames are added from the leaf up.
    pub top: u64,
}

impl<const IS_AARCH64: bool> FakeJvm<IS_AARCH64> {
    const ENTRY_WORDS: u64 = if IS_AARCH64 { 8 } else { 6 };

    pub fn interrupted_at(pc: u64) -> Self {
        let code_cache = AddressRange { start: CODE, length: 1 << 24 };
        let mut heaps = [CodeHeap {
            memory: AddressRange { start: i64::MAX as u64, length: 0 },
            segment_map: 0,
        }; 4];
        heaps[0] = CodeHeap { memory: code_cache, segment_map: SEGMENT_MAP };
        let blob = BlobLayout {
            segment_shift: 7,
            block_header_size: BLOCK_HEADER as u32,
            fields_size: 72,
            used: 8,
            name: 16,
            size: 24,
            frame_size: 32,
            compile_id: 40,
            original_pc_offset: 48,
            deopt_handler: 56,
            method_handle_deopt_handler: 64,
            handlers_are_pointers: 0,
        };
        let method = MethodLayout {
            code_size: 8,
            name_index: 10,
            bytecode: 16,
            symbol_hash_mask: !0,
            ..MethodLayout::default()
        };
        let layout = JvmLayout {
            id: 1,
            bytecode_pointer_slot: if IS_AARCH64 { -9 } else { -8 },
            interpreter: AddressRange { start: INTERPRETER, length: 0x100 },
            call_stub_return: CALL_STUB,
            thread: ThreadLayout {
                anchor_pc: 8,
                anchor_fp: 16,
                stack_base: 24,
                ..ThreadLayout::default()
            },
            code_cache,
            heaps,
            blob,
            method,
            ..JvmLayout::default()
        };
        let mut start = Start::default();
        (start.registers.pc, start.registers.general[SP as usize]) = (pc, STACK);
        let walk = Box::new(bytemuck::Zeroable::zeroed());
        Self { bytes: BTreeMap::new(), rules: HashMap::new(), start, layout, walk, top: STACK }
    }

    pub fn set_fp(&mut self, fp: u64) {
        self.start.registers.general[FP as usize] = fp;
    }

    pub fn put(&mut self, address: u64, words: &[u64]) {
        self.bytes.extend((address..).zip(words.iter().flat_map(|word| word.to_le_bytes())));
    }

    /// Adds words to the stack, and returns the address of the first.
    pub fn push(&mut self, words: &[u64]) -> u64 {
        self.put(self.top, words);
        self.top += 8 * words.len() as u64;
        self.top - 8 * words.len() as u64
    }

    /// Adds a blob at `address`, which must be the start of a segment plus the block's header.
    pub fn blob(
        &mut self,
        address: u64,
        name: &[u8; 8],
        size: u64,
        frame_words: i64,
        compile_id: u64,
    ) {
        let name_address = NAMES + u64::from(name[1]) * 8;
        self.put(name_address, &[u64::from_le_bytes(*name)]);
        let fields = [
            (BLOCK_HEADER + size).div_ceil(128),
            1,
            name_address,
            size,
            frame_words as u64,
            compile_id,
            0,
            DEOPT_HANDLER,
            DEOPT_HANDLER + 8,
        ];
        self.put(address - BLOCK_HEADER, &fields);
        let first = SEGMENT_MAP + ((address - CODE) >> 7);
        let hops = (0..=size >> 7)
            .map(|segment| if segment == 0 { 0 } else { ((segment - 1) % 254 + 1) as u8 });
        self.bytes.extend((first..).zip(hops));
    }

    pub fn free(&mut self, blob: u64) {
        self.put(blob - 8, &[0]);
    }

    /// Adds a method with 100 bytes of code, in a class whose name has this hash. Returns the
    /// address of its bytecode.
    pub fn method(&mut self, address: u64, name_hash: u64) -> u64 {
        let [const_method, pool, class, name] = [0x100, 0x200, 0x300, 0x400].map(|it| address + it);
        for (at, words) in [
            (address, [const_method, 0]),
            (const_method, [pool, 100]),
            (pool, [class, 0]),
            (class, [name, 0]),
            (name, [name_hash, 0]),
        ] {
            self.put(at, &words);
        }
        const_method + 16
    }

    /// Pushes an interpreted frame, and returns its frame pointer. The caller's frame pointer is
    /// `caller_fp` words above the frame's end.
    pub fn interpreted(&mut self, method: u64, index: u64, caller_pc: u64, caller_fp: u64) -> u64 {
        let pointer = self.method(method, 7) + index;
        self.push(&[pointer, 0][..1 + usize::from(IS_AARCH64)]);
        let end = self.top + 72;
        self.push(&[0, 0, 0, 0, method, 0, end, end + 8 * caller_fp, caller_pc]) + 56
    }

    /// Pushes the call stub's frame, whose frame pointer is `ENTRY_WORDS` up, and then its wrapper.
    pub fn entry(&mut self, caller_pc: u64, anchor: [u64; 3]) {
        self.push(&[self.top + 8 * Self::ENTRY_WORDS + 16]);
        self.push(&vec![0; Self::ENTRY_WORDS as usize]);
        self.push(&[caller_pc]);
        self.push(&anchor);
    }

    /// Pushes the last two words of the thread's first Java frame, and the entry frame that called
    /// it.
    pub fn root(&mut self) {
        self.push(&[self.top + 16 + 8 * Self::ENTRY_WORDS, CALL_STUB]);
        self.entry(0, [0; 3]);
    }

    /// Returns the frames, the outcome, and whether the walk had to guess. It also asserts that
    /// fast-forwarding changes nothing, both before and after the walk has filled the caches.
    pub fn walk(&mut self) -> (Vec<Frame>, Outcome, bool) {
        let (_, fast_forwarded) = self.walk_from(self.walk.clone(), true);
        let (walk, result) = self.walk_from(self.walk.clone(), false);
        let (_, with_warm_caches) = self.walk_from(walk.clone(), true);
        assert_eq!(fast_forwarded, result);
        assert_eq!(with_warm_caches, self.walk_from(walk.clone(), false).1);
        self.walk = walk;
        result
    }

    fn walk_from(
        &mut self,
        mut walk: Box<Walk>,
        fast_forwards: bool,
    ) -> (Box<Walk>, (Vec<Frame>, Outcome, bool)) {
        let (layout, mut frames) = (self.layout, [Frame::default(); MAX_FRAMES]);
        walk.begin(&self.start);
        walk.share_checks(self, &layout);
        let outcome = (0..MAX_STEPS).find_map(|_| {
            if fast_forwards {
                walk.fast_forward(self, &layout, &mut frames);
            }
            walk.step(self, &layout, &mut frames)
        });
        // A frame that was overwritten in the ring comes out as the frame that replaced it.
        let frames = (0..walk.depth() as u32).map(|depth| frames[Frame::index(depth)]).collect();
        let has_guessed = walk.guessed_at != 0;
        (walk, (frames, outcome.unwrap_or(Outcome::Truncated), has_guessed))
    }

    /// Returns each frame's kind, address and position. It asserts that the walk is whole, and made
    /// no guess.
    #[track_caller]
    pub fn whole(&mut self) -> Vec<(FrameKind, u64, u32)> {
        let (frames, outcome, has_guessed) = self.walk();
        assert_eq!((outcome, has_guessed), (Outcome::Whole, false), "{frames:x?}");
        frames.iter().map(|frame| (frame.kind(), frame.address, frame.position())).collect()
    }
}

impl<const IS_AARCH64: bool> Memory for FakeJvm<IS_AARCH64> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        for (offset, byte) in (0..).zip(into) {
            *byte = *self.bytes.get(&address.checked_add(offset)?)?;
        }
        Some(())
    }
}

impl<const IS_AARCH64: bool> Target for FakeJvm<IS_AARCH64> {
    const ARCH: &Arch = if IS_AARCH64 { &aarch64::ARCH } else { &x86_64::ARCH };

    fn stack_word(&mut self, address: u64) -> Option<u64> {
        self.get(address)
    }

    fn stack_bytes(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.read(address, into)
    }

    fn mapping(&mut self, _: &JvmLayout, pc: u64) -> Option<Mapping> {
        (LIBRARY..STACK).contains(&pc).then_some(Mapping { bias: 0, library: 2, padding: 0 })
    }

    fn rule(&mut self, code: CodeId, offset: u64, _: bool, into: &mut Rule) {
        *into =
            self.rules.get(&code.address.wrapping_add(offset)).copied().unwrap_or(Rule::UNKNOWN);
    }
}
