//! Registers and stack slots, in terms of what they held where an analysis began.

use jprof_common::{
    arch::{FP, RED_ZONE, REGISTER_COUNT, SP},
    rule::{Place, Rule, RuleKind},
};

/// The most stack slots that are followed, which is more than any stub saves.
const MAX_SLOTS: usize = 96;
const MAX_LOADS: usize = 2;

/// An unknown value: what a register held at the start, or what was loaded from it through the
/// offsets in `path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Symbol {
    /// The number of a register. A higher number stands for an sp that one instruction computed in
    /// a way that is not followed.
    root: u32,
    loads: u8,
    path: [i32; MAX_LOADS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    symbol: Symbol,
    offset: i32,
}

impl Value {
    fn root(root: u32) -> Self {
        Self { symbol: Symbol { root, loads: 0, path: [0; MAX_LOADS] }, offset: 0 }
    }

    pub fn constant(value: i32) -> Self {
        Self::root(u32::MAX).plus(value)
    }

    pub fn plus(self, offset: i32) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    /// Returns the value that was at this address when the analysis began.
    fn first_content(self) -> Option<Self> {
        let mut symbol = self.symbol;
        *symbol.path.get_mut(usize::from(symbol.loads))? = self.offset;
        symbol.loads += 1;
        Some(Self { symbol, offset: 0 })
    }

    /// Returns the address from which this value's symbol was loaded, which undoes
    /// [`Self::first_content`].
    fn home(self) -> Option<Self> {
        let mut symbol = self.symbol;
        symbol.loads = symbol.loads.checked_sub(1)?;
        let offset = std::mem::take(&mut symbol.path[usize::from(symbol.loads)]);
        Some(Self { symbol, offset })
    }

    /// Returns how far this value lies above `other`, if that is known.
    pub fn above(self, other: Self) -> Option<i32> {
        (self.symbol == other.symbol).then(|| self.offset.wrapping_sub(other.offset))
    }
}

/// The values that a rule must find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub sp: Value,
    pub pc: Value,
    pub fp: Option<Value>,
    pub method: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    registers: [Option<Value>; REGISTER_COUNT],
    /// A bit for each register that has a value.
    known: u32,
    slots: Vec<(Value, Option<Value>)>,
    /// While this is `None`, every value is followed. Once the caller is known, only the values
    /// that lead to it are.
    caller: Option<Caller>,
    /// Whether anything that a rule depends on has changed since this was last cleared.
    pub changed: bool,
}

impl State {
    /// Returns a state that follows every value, to learn which ones matter.
    pub fn open() -> Self {
        let registers = std::array::from_fn(|register| Some(Value::root(register as u32)));
        Self { registers, known: u32::MAX, slots: Vec::new(), caller: None, changed: true }
    }

    /// Returns a state that follows only `caller`, whose values are in terms of an
    /// [`open`](Self::open) state at this instruction.
    pub fn following(caller: Caller) -> Self {
        let mut state = Self {
            registers: [None; _],
            known: 1 << SP,
            slots: Vec::new(),
            caller: Some(caller),
            changed: true,
        };
        state.registers[SP as usize] = Some(Value::root(SP.into()));
        for mut value in
            [Some(caller.sp), Some(caller.pc), caller.fp, caller.method].into_iter().flatten()
        {
            while let Some(home) = value.home() {
                state.store(home, Some(Value { offset: 0, ..value }));
                value = home;
            }
            if let Some(register) = state.registers.get_mut(value.symbol.root as usize) {
                *register = Some(Value::root(value.symbol.root));
                state.known |= 1 << value.symbol.root;
            }
        }
        state
    }

    /// Returns a state that follows the caller which `rule` finds at this instruction.
    pub fn under(rule: &Rule) -> Option<Self> {
        Some(Self::following(Self::open().caller_by(rule)?))
    }

    pub fn settled(self) -> Self {
        Self { changed: false, ..self }
    }

    pub fn caller_by(&self, rule: &Rule) -> Option<Caller> {
        let evaluate = |place: Place, caller_sp: Option<Value>| {
            let base =
                if place.base == Place::CALLER_SP { caller_sp } else { self.get(place.base) };
            let address = base?.plus(place.offset);
            if place.load == 0 {
                Some(address)
            } else {
                Some(self.load(address)?.plus(place.addend.into()))
            }
        };
        let sp = evaluate(rule.sp, None)?;
        Some(Caller {
            sp,
            pc: evaluate(rule.pc, Some(sp))?,
            fp: evaluate(rule.fp, Some(sp)),
            method: evaluate(rule.method, Some(sp)).filter(|_| rule.kind == RuleKind::ENTERING),
        })
    }

    pub fn get(&self, register: u8) -> Option<Value> {
        *self.registers.get(usize::from(register))?
    }

    /// Returns how far sp is below the caller's sp.
    pub fn frame_bytes(&self) -> Option<i32> {
        self.caller?.sp.above(self.get(SP)?)
    }

    pub fn knows_only_sp(&self) -> bool {
        self.known == 1 << SP
    }

    /// Sets a register. `site` identifies the instruction, so that an unknown sp gets a symbol of
    /// its own.
    pub fn set(&mut self, register: u8, mut value: Option<Value>, site: usize) {
        if register == SP {
            let sp = *value.get_or_insert(Value::root((REGISTER_COUNT + site) as u32));
            if self.get(SP).and_then(|old| sp.above(old)).is_none_or(|rise| rise < 0) {
                self.forget_popped();
            }
        }
        let old = std::mem::replace(&mut self.registers[usize::from(register)], value);
        self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
        self.changed |= old != value;
    }

    /// Forgets the slots below sp. They stay intact only until a call, or until sp comes down
    /// again.
    pub fn forget_popped(&mut self) {
        let (sp, before) = (self.get(SP), self.slots.len());
        self.slots.retain(|(address, _)| depth_below(sp, *address) == 0);
        self.changed |= self.slots.len() != before;
    }

    /// Returns what the code has stored at `address`. The inner `None` is a store of an unknown
    /// value.
    pub fn stored(&self, address: Value) -> Option<Option<Value>> {
        self.slots.iter().find(|(known, _)| *known == address).map(|(_, value)| *value)
    }

    pub fn load(&self, address: Value) -> Option<Value> {
        self.stored(address)
            .unwrap_or_else(|| address.first_content().filter(|_| self.caller.is_none()))
    }

    pub fn store(&mut self, address: Value, value: Option<Value>) {
        // Code that overwrites its own return address, with a handler's, still returns to its caller.
        if self.caller.is_some_and(|it| {
            address == it.sp.plus(-8)
                && depth_below(self.get(SP), address) == 0
                && self.load(address) == Some(it.pc)
        }) {
            return;
        }
        let before = self.slots.len();
        self.slots.retain(|(known, _)| *known != address);
        self.changed |= self.slots.len() != before;
        if self.slots.len() < MAX_SLOTS && (value.is_some() || self.caller.is_none()) {
            self.slots.push((address, value));
            self.changed = true;
        }
    }

    /// Returns the rule that finds the caller's values now, preferring the first of `bases` to the
    /// second.
    ///
    /// Memory and those two registers come first: they are the same on every path to an
    /// instruction, and they are all that the unwinder has for any frame but the top one.
    pub fn rule(&self, bases: [u8; 2]) -> Option<Rule> {
        let caller = self.caller?;
        let others = || (0..REGISTER_COUNT as u8).filter(|it| self.known >> it & 1 != 0);
        let in_register =
            |wanted: Value, base: u8| Some(Place::value(base, wanted.above(self.get(base)?)?));
        let in_slot_within = |wanted: Value, base: u8, depth: i32| {
            let origin = if base == Place::CALLER_SP { caller.sp } else { self.get(base)? };
            let mut slots = self.slots.iter().filter(|it| depth_below(self.get(SP), it.0) <= depth);
            slots.find_map(|(address, held)| {
                let addend = wanted.above((*held)?)?.try_into().ok()?;
                Some(Place { addend, ..Place::stored(base, address.above(origin)?) })
            })
        };
        let in_slot = |wanted: Value, base: u8| in_slot_within(wanted, base, 0);
        let anywhere = |wanted: Value| {
            (bases.into_iter().find_map(|base| in_slot(wanted, base)))
                .or_else(|| {
                    [FP].into_iter().chain(others()).find_map(|base| in_register(wanted, base))
                })
                .or_else(|| others().find_map(|base| in_slot(wanted, base)))
        };
        let saved = |wanted: Value| in_slot(wanted, Place::CALLER_SP).or_else(|| anywhere(wanted));

        let sp = bases.into_iter().find_map(|base| in_register(caller.sp, base));
        let sp = sp.or_else(|| anywhere(caller.sp))?;
        let pc = saved(caller.pc).or_else(|| in_slot_within(caller.pc, SP, RED_ZONE))?;
        let rule = Rule::places(sp, pc, caller.fp.and_then(saved).unwrap_or(Place::SAME_FP));
        Some(match caller.method.and_then(anywhere) {
            Some(method) => Rule { kind: RuleKind::ENTERING, method, ..rule },
            None => rule,
        })
    }
}

/// Returns how far `address` lies below `sp`, or zero if it is not known to lie below.
fn depth_below(sp: Option<Value>, address: Value) -> i32 {
    sp.and_then(|sp| sp.above(address)).map_or(0, |depth| depth.max(0))
}
