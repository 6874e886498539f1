//! Follows the paths through a body of code, and gives each instruction on them its rule.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    rc::Rc,
};

use foldhash::HashSet;
use indexmap::IndexSet;
use jprof_common::{
    arch::{Arch, FP, SP},
    rule::{Place, Rule, RuleKind},
};

use super::{
    RuleTable,
    machine::{Flow, machine},
    symbolic::{Caller, State},
};

/// The most instructions that a search for the caller runs. The longest unrolled stubs have a few
/// thousand.
const MAX_INFERENCE_STEPS: usize = 50_000;
/// This limit bounds the memory that hostile code can make an analysis take.
const MAX_PENDING_PATHS: usize = 16_384;
const UNVISITED: u16 = u16::MAX;

/// What is known of the code before any of it is read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// Whether the frame pointer is an ordinary register, as in compiled Java.
    pub is_fp_free: bool,
    /// A stub's frame size, and where in the thread it puts its sp once it has that frame.
    pub anchored_frame: Option<(i32, i32)>,
    /// A rule for which the unwinder has a faster step, and the kind that selects it.
    pub usual: Option<(Rule, RuleKind)>,
}

pub struct Analysis {
    pub arch: &'static Arch,
    code: Vec<u8>,
    shape: Shape,
    /// For each byte that starts a visited instruction, its index in `rules`.
    visited: Vec<u16>,
    /// Whether a byte is part of a visited instruction.
    covered: Vec<bool>,
    rules: IndexSet<Rule, foldhash::fast::RandomState>,
    /// The offsets of the calls that are known never to return.
    pub last_calls: HashSet<usize>,
}

/// Paths that are yet to be followed, by offset. Most of a method's have the same state.
type Pending = BTreeMap<usize, Rc<State>>;

/// Whether a path has reached an offset, or is queued to start there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Nothing,
    Pending,
    Seen,
}

impl Analysis {
    pub fn new(arch: &'static Arch, code: Vec<u8>, shape: Shape) -> Self {
        let (visited, covered) = (vec![UNVISITED; code.len()], vec![false; code.len()]);
        Self {
            arch,
            code,
            shape,
            visited,
            covered,
            rules: IndexSet::default(),
            last_calls: HashSet::default(),
        }
    }

    pub fn code(&self) -> &[u8] {
        &self.code
    }

    pub fn rule_at(&self, offset: usize) -> Rule {
        let index = self.visited.get(offset).copied().unwrap_or(UNVISITED);
        self.rules.get_index(index.into()).copied().unwrap_or(Rule::UNKNOWN)
    }

    /// Adds every rule that was found to `table`, with the code beginning at `base`.
    pub fn add_to(&self, table: &mut RuleTable, base: u64) {
        let mut last = None;
        for (offset, (index, covered)) in self.visited.iter().zip(&self.covered).enumerate() {
            if (*index != UNVISITED || !covered) && last.replace(*index) != Some(*index) {
                table.push(base + offset as u64, self.rule_at(offset));
            }
        }
        table.push(base + self.code.len() as u64, Rule::UNKNOWN);
    }

    /// Gives rules to all that can be reached from `seeds`. Each seed is an offset and the rule
    /// that holds there.
    pub fn explore(&mut self, seeds: impl IntoIterator<Item = (usize, Rule)>) {
        self.follow(pending_of(seeds), 0..self.code.len(), None);
    }

    /// Gives rules to all of `range`, which must hold no data. Code that no jump reaches starts
    /// with the rule `otherwise`.
    pub fn cover_all(
        &mut self,
        range: Range<usize>,
        seeds: impl IntoIterator<Item = (usize, Rule)>,
        otherwise: Rule,
    ) {
        let range = range.start..range.end.min(self.code.len());
        let first = std::iter::once((range.start, otherwise));
        self.follow(pending_of(first.chain(seeds)), range, State::under(&otherwise));
    }

    /// Gives rules to all that can be reached from `start`. Where the caller is, is inferred from
    /// how the code returns.
    pub fn infer_from(&mut self, start: usize, is_entry: bool) {
        if let Some(caller) = self.find_caller(start, is_entry) {
            self.follow(
                Pending::from([(start, State::following(caller).into())]),
                0..self.code.len(),
                None,
            );
        }
    }

    /// Runs the pending paths in order of address. That way the jumps to a piece of out-of-line
    /// code are seen before the code in front of it, which may be a call that never returns.
    fn follow(&mut self, mut pending: Pending, range: Range<usize>, otherwise: Option<State>) {
        let code = std::mem::take(&mut self.code);
        let mut machine = machine(self.arch, &code, self.shape.anchored_frame.is_some());
        let otherwise = otherwise.map(|state| Rc::new(state.settled()));
        let mut marks = vec![Mark::Nothing; range.len()];
        let mark_of = |offset: usize| offset.wrapping_sub(range.start);
        for offset in pending.keys().filter(|it| range.contains(it)) {
            marks[mark_of(*offset)] = Mark::Pending;
        }
        let (mut gaps, mut state, mut rule) = (range.clone(), State::open(), UNVISITED);
        // This is a shared copy of `state`, which pending paths use for as long as `state` has not
        // changed.
        let mut copy: Option<Rc<State>> = None;
        while let Some((mut offset, start)) = pending.pop_first().or_else(|| {
            let otherwise = otherwise.clone()?;
            Some((gaps.find(|offset| !self.covered[*offset])?, otherwise))
        }) {
            if state.changed || !copy.as_ref().is_some_and(|it| Rc::ptr_eq(it, &start)) {
                (state, rule) = (State::clone(&start), UNVISITED);
                state.changed = true;
            }
            while let Some(mark) = marks.get_mut(mark_of(offset))
                && std::mem::replace(mark, Mark::Seen) != Mark::Seen
                && (self.visited[offset] == UNVISITED || self.rule_at(offset) == Rule::UNKNOWN)
            {
                if std::mem::take(&mut state.changed) {
                    rule = self.rule_for(&mut state, rule, otherwise.as_deref());
                    copy = otherwise.clone().filter(|it| **it == state);
                }
                self.visited[offset] = rule;
                let (next, mut flow) = machine.run(offset, &mut state);
                self.covered[offset..next.min(code.len())].fill(true);
                // Code that returns from another frame than its own, as `Continuation.doYield` does, has
                // lost its caller by then. The frame that was assumed in its place is gone too.
                if flow == Flow::Return && self.rule_at(offset) == Rule::FRAME_POINTER {
                    self.visited[offset] = self.index_of(self.arch.frameless);
                }
                if flow == Flow::Call && self.last_calls.contains(&offset) {
                    flow = Flow::Stop;
                }
                if flow == Flow::IndirectJump
                    && let Some(table) = machine.jump_table(offset)
                {
                    // Read as code, the table could seem to move sp before the case that follows it.
                    self.covered[table.clone()].fill(true);
                    let within = table.filter(|it| range.contains(it));
                    within.for_each(|it| marks[mark_of(it)] = Mark::Seen);
                }
                if let Flow::Branch(target) | Flow::Jump(target) = flow
                    && let Some(mark @ Mark::Nothing) = marks.get_mut(mark_of(target))
                    && pending.len() < MAX_PENDING_PATHS
                {
                    copy.take_if(|_| state.changed);
                    pending
                        .insert(target, copy.get_or_insert_with(|| state.clone().into()).clone());
                    *mark = Mark::Pending;
                }
                offset = next;
                let Some(mark) = marks.get_mut(mark_of(offset)).filter(|it| **it == Mark::Nothing)
                else {
                    break;
                };
                if !matches!(flow, Flow::Next | Flow::Call | Flow::Branch(_)) {
                    if let Some(otherwise) = &otherwise {
                        pending.insert(offset, otherwise.clone());
                        *mark = Mark::Pending;
                    }
                    break;
                }
            }
        }
        drop(machine);
        self.code = code;
    }

    /// Returns the index of the rule for `state`. `previous` is the index of the rule of the
    /// instruction before.
    fn rule_for(&mut self, state: &mut State, previous: u16, otherwise: Option<&State>) -> u16 {
        let bases = if self.shape.is_fp_free { [SP, FP] } else { [FP, SP] };
        let mut rule = state.rule(bases).or_else(|| {
            state.clone_from(otherwise?);
            state.rule(bases)
        });
        if let Some((usual, kind)) = self.shape.usual.filter(|(usual, _)| Some(*usual) == rule) {
            rule = Some(Rule::of_kind(kind));
            let was_unusual =
                self.rules.get_index(previous.into()).is_some_and(|it| it.kind != kind);
            // Once the frame is built, the copies of the caller's values in registers are
            // forgotten, since following fewer values is faster.
            if let Some(plain) = was_unusual.then(|| State::under(&usual)).flatten() {
                *state = plain;
            }
        }
        self.index_of(rule.unwrap_or(Rule::UNKNOWN))
    }

    fn index_of(&mut self, rule: Rule) -> u16 {
        if self.rules.len() >= usize::from(UNVISITED) {
            return UNVISITED;
        }
        self.rules.insert_full(rule).0 as u16
    }

    /// Finds the caller's values from a return, or from a call into the VM, on the path with the
    /// fewest calls.
    fn find_caller(&self, start: usize, is_entry: bool) -> Option<Caller> {
        let mut machine = machine(self.arch, &self.code, false);
        let mut paths = VecDeque::from([(start, State::open())]);
        let mut seen = HashSet::default();
        let mut by_jump = None;
        while let Some((offset, mut state)) =
            paths.pop_front().filter(|_| seen.len() < MAX_INFERENCE_STEPS)
        {
            if !seen.insert(offset) {
                continue;
            }
            let (next, flow) = machine.run(offset, &mut state);
            match flow {
                Flow::Return => return state.caller_by(&self.arch.frameless),
                Flow::Next => paths.push_front((next, state)),
                Flow::Call => match self.anchored_caller(&state) {
                    Some(caller) => return Some(caller),
                    None => paths.push_back((next, state)),
                },
                Flow::Branch(target) => {
                    paths.push_front((next, state.clone()));
                    paths.push_front((target, state));
                }
                Flow::Jump(target) if target < self.code.len() => paths.push_front((target, state)),
                Flow::Jump(_) | Flow::IndirectJump => {
                    by_jump = by_jump.or_else(|| caller_at_jump(self.arch, &state))
                }
                Flow::Stop => {}
            }
        }
        if is_entry { State::open().caller_by(&self.arch.frameless) } else { by_jump }
    }

    /// Finds the caller at a call that a stub makes with its anchor set. The VM itself then walks
    /// the stub's frame by its size, so that size must be right.
    fn anchored_caller(&self, state: &State) -> Option<Caller> {
        let (frame_bytes, anchor_sp) = self.shape.anchored_frame?;
        let sp = state.stored(state.get(self.arch.thread)?.plus(anchor_sp))??.plus(frame_bytes);
        Some(Caller {
            sp,
            pc: state.load(sp.plus(-8))?,
            fp: state.load(sp.plus(-16)),
            method: None,
        })
    }
}

/// Finds the caller of code that never returns. Such code ends in a tail call, or pops its return
/// address for an exception handler.
fn caller_at_jump(arch: &Arch, state: &State) -> Option<Caller> {
    let popped = Rule { sp: Place::value(SP, 0), ..arch.frameless };
    let for_handler =
        state.caller_by(&popped).filter(|caller| Some(caller.pc) == state.get(arch.exception_pc));
    for_handler.or_else(|| state.caller_by(&arch.frameless))
}

/// Turns seeds into pending paths. If two have the same offset, the later one wins.
fn pending_of(seeds: impl IntoIterator<Item = (usize, Rule)>) -> Pending {
    seeds
        .into_iter()
        .filter_map(|(offset, rule)| Some((offset, State::under(&rule)?.into())))
        .collect()
}
