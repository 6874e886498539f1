//! What aarch64 instructions do to a symbolic state.
//!
//! Instructions that move whole registers or add to them are followed. For the others it is enough
//! to know which register they write, which their class tells and no decoder library does.

use jprof_common::{
    arch::{
        SP,
        aarch64::{ARCH, LINK, number},
    },
    rule::{Rule, RuleKind},
};

use super::{
    machine::{Flow, Machine, Reference, is_within},
    symbolic::{State, Value},
};

/// `stp x29, x30, [sp, #-16]!`
pub const FRAME_SETUP: [u8; 4] = 0xa9bf_7bfd_u32.to_le_bytes();
/// The `dcps1` with which HotSpot stops. The address of its message follows.
const STOP_WITH_MESSAGE: u32 = 0xd4bb_d5c1;
/// This register number means sp in some instructions, and zero in the others.
const SP_OR_ZERO: u8 = 31;
const LAST_CALLER_SAVED: u8 = 17;
/// HotSpot uses these registers for amounts that are too large for an instruction.
const SCRATCH: [u8; 2] = [8, 9];

/// Restores the `nop` with which a retired method began. HotSpot has replaced it with a branch, or
/// with a trap where a branch would not reach.
pub fn unpatch_entry(entry: &mut [u8]) {
    const BRANCH: u32 = 0b101;
    const TRAP: u32 = 0xd4bb_d5a1;
    const NOP: u32 = 0xd503_201f;
    let Some(first) = entry.first_chunk_mut() else { return };
    let word = u32::from_le_bytes(*first);
    if word >> 26 == BRANCH || word == TRAP {
        *first = NOP.to_le_bytes();
    }
}

pub fn system_call_rule(code: &[u8], offset: usize) -> Option<Rule> {
    // mov x8, SYS_rt_sigreturn; svc 0
    let signal_return = 0xd400_0001_d280_1168_u64.to_le_bytes();
    if is_within(code, offset, &signal_return, [0, 4, 8].into_iter()) {
        return Some(Rule::of_kind(RuleKind::SIGNAL));
    }
    // musl ends a thread with `munmap` of its own stack, and then `exit`.
    let unmaps_itself = 0xd400_0001_d280_0ba8_d400_0001_d280_1ae8_u128.to_le_bytes();
    if is_within(code, offset, &unmaps_itself, [8, 12, 16].into_iter()) {
        return Some(Rule::of_kind(RuleKind::ROOT));
    }
    // mov x8, SYS_clone; svc 0
    let clone = 0xd400_0001_d280_1b88_u64.to_le_bytes();
    is_within(code, offset, &clone, [8].into_iter())
        .then_some(Rule { kind: RuleKind::CLONING, ..ARCH.frameless })
}

/// An address is taken in two steps: `adrp` gives its page, and a later `add` the rest.
pub fn references(code: &[u8], address: u64) -> Vec<(usize, Reference)> {
    const PAGE_SHIFT: u32 = 12;
    let (mut pages, mut found, mut state) = ([None; 32], Vec::new(), State::open());
    for (index, bytes) in code.as_chunks().0.iter().enumerate() {
        let site = 4 * index;
        let step = Step { word: u32::from_le_bytes(*bytes), site, state: &mut state };
        if step.is(0xfc00_0000, 0x9400_0000) {
            let target = site.wrapping_add_signed(4 * step.signed(0, 26) as isize);
            found.push((site, Reference::Call(target)));
        } else if step.is(0x9f00_0000, 0x9000_0000) {
            let distance = i64::from(step.signed(5, 19)) << 2 | i64::from(step.bits(29, 2));
            let page =
                (address.wrapping_add(site as u64) >> PAGE_SHIFT).wrapping_add_signed(distance);
            pages[usize::from(step.field(0))] = Some((page << PAGE_SHIFT).wrapping_sub(address));
        } else if step.is(0xffc0_0000, 0x9100_0000)
            && let Some(page) = pages[usize::from(step.field(5))].take()
        {
            let target = page.wrapping_add(step.bits(10, 12).into());
            found.push((site, Reference::Address(target as usize)));
        }
    }
    found
}

pub struct Code<'a>(pub &'a [u8]);

impl Machine for Code<'_> {
    fn run(&mut self, offset: usize, state: &mut State) -> (usize, Flow) {
        let bytes = self.0.get(offset..).and_then(|rest| rest.first_chunk());
        let word = bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let mut step = Step { word, site: offset, state };
        let flow = match step.bits(25, 4) {
            0b0000 => Flow::Stop,
            0b1010 | 0b1011 => step.branch_or_system(),
            class => {
                match class {
                    0b1000 | 0b1001 => step.with_immediate(),
                    0b0101 | 0b1101 => step.with_registers(),
                    _ if class & 0b0101 == 0b0100 => step.load_or_store(),
                    _ => step.vector(),
                }
                Flow::Next
            }
        };
        (offset + if word == STOP_WITH_MESSAGE { 12 } else { 4 }, flow)
    }
}

/// One instruction, about to run.
struct Step<'a> {
    word: u32,
    site: usize,
    state: &'a mut State,
}

impl Step<'_> {
    fn is(&self, mask: u32, pattern: u32) -> bool {
        self.word & mask == pattern
    }

    fn bit(&self, index: u32) -> bool {
        self.word >> index & 1 != 0
    }

    fn bits(&self, lowest: u32, count: u32) -> u32 {
        self.word >> lowest & ((1 << count) - 1)
    }

    fn signed(&self, lowest: u32, count: u32) -> i32 {
        (self.word << (32 - lowest - count)) as i32 >> (32 - count)
    }

    /// Returns the register that the field at bit `lowest` names.
    fn field(&self, lowest: u32) -> u8 {
        self.bits(lowest, 5) as u8
    }

    fn get_or_sp(&self, encoded: u8) -> Option<Value> {
        self.state.get(number(encoded))
    }

    fn get(&self, encoded: u8) -> Option<Value> {
        self.get_or_sp(encoded).filter(|_| encoded != SP_OR_ZERO)
    }

    fn set_or_sp(&mut self, encoded: u8, value: Option<Value>) {
        self.state.set(number(encoded), value, self.site);
    }

    fn set(&mut self, encoded: u8, value: Option<Value>) {
        if encoded != SP_OR_ZERO {
            self.set_or_sp(encoded, value);
        }
    }

    fn set_constant(&mut self, constant: u64) {
        let constant = i32::try_from(constant as i64).ok().map(Value::constant);
        self.set(self.field(0), constant.filter(|_| SCRATCH.contains(&self.field(0))));
    }

    fn constant(&self, encoded: u8) -> Option<i32> {
        self.get(encoded)?.above(Value::constant(0))
    }

    fn branch_or_system(&mut self) -> Flow {
        let target = |words: i32| self.site.wrapping_add_signed(4 * words as isize);
        if self.is(0xfc00_0000, 0x1400_0000) {
            Flow::Jump(target(self.signed(0, 26)))
        } else if self.is(0x7e00_0000, 0x3400_0000) || self.is(0xff00_0000, 0x5400_0000) {
            Flow::Branch(target(self.signed(5, 19)))
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            Flow::Branch(target(self.signed(5, 14)))
        } else if self.is(0xfc00_0000, 0x9400_0000) || self.is(0xfee0_0000, 0xd620_0000) {
            (0..=LAST_CALLER_SAVED).chain([LINK]).for_each(|register| self.set(register, None));
            self.state.forget_popped();
            Flow::Call
        } else if self.is(0xfee0_0000, 0xd600_0000) {
            Flow::IndirectJump
        } else if self.is(0xffe0_0000, 0xd640_0000) {
            Flow::Return
        } else if self.is(0xffe0_001f, 0xd400_0001) {
            // A system call returns its result in x0.
            self.set(0, None);
            Flow::Next
        } else if self.is(0xffc0_0000, 0xd500_0000) {
            // These are hints, barriers and moves of system registers. Signing a return address
            // does not change where it leads.
            if self.bit(21) {
                self.set(self.field(0), None);
            }
            Flow::Next
        } else {
            Flow::Stop
        }
    }

    fn add(&mut self, amount: Option<i32>) {
        let amount = amount.map(|it| if self.bit(30) { it.wrapping_neg() } else { it });
        let sum = self.get_or_sp(self.field(5)).zip(amount).map(|(base, it)| base.plus(it));
        let (sum, sets_flags) = (sum.filter(|_| self.bit(31)), self.bit(29));
        if sets_flags { self.set(self.field(0), sum) } else { self.set_or_sp(self.field(0), sum) }
    }

    fn with_immediate(&mut self) {
        let mask = || (u64::MAX >> (63 - self.bits(10, 6))).rotate_right(self.bits(16, 6));
        if self.is(0x1f80_0000, 0x1100_0000) {
            self.add(Some((self.bits(10, 12) << (12 * self.bits(22, 1))) as i32));
        } else if self.is(0xffc0_001f, 0x9240_001f) {
            // This is `and sp, …`. Since sp is always aligned, a known distance from it can be
            // rounded.
            let sp = self.state.get(SP).filter(|_| mask() == !15);
            let rounded = || Some(sp?.plus(self.get(self.field(5))?.above(sp?)? & !15));
            self.set_or_sp(SP_OR_ZERO, rounded());
        } else if self.is(0xffc0_03e0, 0xb240_03e0) {
            self.set_constant(mask());
        } else if self.is(0xbf80_0000, 0x9280_0000) {
            let constant = u64::from(self.bits(5, 16)) << (16 * self.bits(21, 2));
            self.set_constant(if self.bit(30) { constant } else { !constant });
        } else {
            self.set(self.field(0), None);
        }
    }

    fn with_registers(&mut self) {
        let is_comparison = self.is(0x1fe0_0000, 0x1a40_0000);
        let is_signing = self.is(0xffff_0000, 0xdac1_0000);
        if self.is(0xffe0_ffe0, 0xaa00_03e0) {
            self.set(self.field(0), self.get(self.field(16)));
        } else if self.is(0x1fe0_0000, 0x0b20_0000) {
            self.add(self.constant(self.field(16)).map(|it| it << self.bits(10, 3)));
        } else if !is_comparison && !is_signing {
            self.set(self.field(0), None);
        }
    }

    fn vector(&mut self) {
        let is_to_integer =
            self.is(0x5f20_fc00, 0x1e20_0000) && ![2, 3, 7].contains(&self.bits(16, 3));
        if is_to_integer || self.is(0xbfe0_ec00, 0x0e00_2c00) {
            self.set(self.field(0), None);
        } else if self.is(0xffa0_f800, 0x0420_5000) {
            // This instruction adds a multiple of the vector length, which is not known.
            self.set_or_sp(self.field(0), None);
        }
    }

    fn load_or_store(&mut self) {
        let (is_vector, size) = (self.bit(26), self.bits(30, 2));
        let (first, is_load) = (self.field(0), self.bits(22, 2) != 0);
        let is_prefetch = size == 3 && self.bits(22, 2) == 2;
        let single = [first];
        let single = if is_vector || is_prefetch { &[] } else { &single[..] };
        if self.is(0x3a00_0000, 0x2800_0000) {
            let offset = self.signed(15, 7) * (4 << if is_vector { size } else { size >> 1 });
            let pair = [first, self.field(10)];
            let pair = if is_vector { &[] } else { &pair[..] };
            self.transfer(pair, self.bit(22), size == 2, offset, self.bits(23, 2));
        } else if self.is(0x3b00_0000, 0x3900_0000) {
            self.transfer(single, is_load, size == 3, (self.bits(10, 12) << size) as i32, 0);
        } else if self.is(0x3b20_0000, 0x3800_0000) {
            self.transfer(single, is_load, size == 3, self.signed(12, 9), self.bits(10, 2));
        } else if self.is(0xbe80_0000, 0x0c80_0000) {
            let base = self.get_or_sp(self.field(5)).zip(self.structure_bytes());
            self.set_or_sp(self.field(5), base.map(|(base, bytes)| base.plus(bytes)));
        } else if !is_vector {
            // The rest are literals, indexed addresses and atomics. Among stores, only an exclusive
            // one writes a register, for its status.
            let is_exclusive = self.is(0x3f00_0000, 0x0800_0000);
            let is_store =
                if is_exclusive { !self.bit(22) } else { self.is(0x3be0_0c00, 0x3820_0800) };
            let written = [(!is_store).then_some(first), is_exclusive.then(|| self.field(16))];
            written.into_iter().flatten().for_each(|register| self.set(register, None));
        }
    }

    /// Returns how far a transfer of several vectors moves its base register.
    fn structure_bytes(&self) -> Option<i32> {
        if self.field(16) != SP_OR_ZERO {
            return self.constant(self.field(16));
        }
        let vectors = [4, 4, 3, if self.bit(12) { 1 } else { 3 }, 2, 2]
            .get(self.bits(13, 3) as usize)
            .copied();
        vectors.filter(|_| !self.bit(24)).map(|count| count * (8 << self.bits(30, 1)))
    }

    /// Runs a load or a store. With a `mode` of 1 the base register moves by `offset` afterwards,
    /// and with 3 before.
    fn transfer(
        &mut self,
        registers: &[u8],
        is_load: bool,
        is_whole: bool,
        offset: i32,
        mode: u32,
    ) {
        let base = self.get_or_sp(self.field(5));
        let moved = base.map(|base| base.plus(offset));
        if mode == 3 {
            self.set_or_sp(self.field(5), moved);
        }
        let start = if mode == 1 { base } else { moved };
        for (register, distance) in registers.iter().zip([0, 8]) {
            let address = start.filter(|_| is_whole).map(|start| start.plus(distance));
            if is_load {
                self.set(*register, address.and_then(|address| self.state.load(address)));
            } else if let Some(address) = address {
                self.state.store(address, self.get(*register));
            }
        }
        if mode == 1 {
            self.set_or_sp(self.field(5), moved);
        }
    }
}
