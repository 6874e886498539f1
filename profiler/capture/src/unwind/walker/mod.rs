//! Runs the unwinder in userspace, where a missing rule can be worked out on the spot.

mod deoptimization;
mod second_walk;

use std::{ops::Range, sync::Arc};

use jprof_common::{
    layout::JvmLayout,
    memory::Memory,
    record::{Frame, MAX_FRAMES, Outcome},
    rule::{CodeId, Mapping, Rule},
    unwind::{MAX_STEPS, Rejoin, Start, Target, Walk},
};

pub use self::second_walk::walk_again;
use crate::{
    hotspot::Jvm,
    target::{
        budget::cache::Cache,
        process::{Image, Remote},
    },
    unwind::{
        ends,
        native::{AddressSpace, Libraries},
        rules::{GeneratedRules, RuleTable},
    },
};

/// All the code of one JVM, and how to unwind it.
pub struct Code {
    pub jvm: Jvm,
    pub space: AddressSpace,
    /// While a sample is processed, this is a cache of the JVM's memory, none of it read before
    /// that sample was taken.
    pub shared_reads: Option<Remote>,
    generated: GeneratedRules,
}

impl Code {
    /// Takes over a JVM, and gives it the id by which the kernel knows its code.
    pub fn new(process: Arc<dyn Image>, mut jvm: Jvm, libraries: &mut Libraries) -> Self {
        jvm.layout.id = libraries.next_id();
        let space = AddressSpace::new(process, jvm.memory.clone(), libraries);
        for (place, common) in jvm.layout.common_libraries.iter_mut().zip(space.common_mappings()) {
            *place = common;
        }
        Self { jvm, space, shared_reads: None, generated: GeneratedRules::default() }
    }

    /// Returns the JVM's memory behind a cache. Checks that code is still alive must read afresh,
    /// and not through this.
    pub fn cached_memory(&self) -> Remote {
        self.shared_reads.clone().unwrap_or_else(|| self.jvm.memory.cached())
    }

    pub(crate) fn cache(&mut self) -> &mut dyn Cache {
        &mut self.generated
    }

    fn rule(&mut self, code: CodeId, offset: u64, interrupted: bool) -> Rule {
        if code.owner == self.jvm.layout.id {
            return self.generated_rules(code, offset).at(offset);
        }
        self.space
            .library(code.owner)
            .map_or(Rule::UNKNOWN, |library| library.rule(offset, interrupted))
    }

    fn generated_rules(&mut self, code: CodeId, offset: u64) -> Arc<RuleTable> {
        let cached = self.cached_memory();
        self.generated.table(&self.jvm, &cached, code, offset)
    }

    /// Returns the rules for `offsets`, which lie around a rule that a walk has used.
    pub fn rules_around(&mut self, used: &UsedRule, offsets: Range<u64>) -> RuleTable {
        match self.space.library(used.code.owner) {
            Some(library) => library.rules(offsets, used.offset),
            None => RuleTable::clone(&self.generated_rules(used.code, used.offset)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UsedRule {
    pub code: CodeId,
    pub offset: u64,
    pub rule: Rule,
}

#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// The frames, leaf first.
    pub frames: Vec<Frame>,
    /// How the walk ended, or `None` if it stopped at the point that it was given.
    pub outcome: Option<Outcome>,
    pub has_guessed: bool,
    pub used: Vec<UsedRule>,
}

pub struct Walker {
    walk: Box<Walk>,
    frames: Box<[Frame; MAX_FRAMES]>,
}

impl Default for Walker {
    fn default() -> Self {
        Self { walk: bytemuck::zeroed_box(), frames: bytemuck::zeroed_box() }
    }
}

impl Walker {
    /// Walks the thread whose stack is in `stack`, to its root or to `stop`.
    pub fn walk(
        &mut self,
        code: &mut Code,
        libraries: &mut Libraries,
        stack: &impl Memory,
        start: &Start,
        stop: Option<&Rejoin>,
    ) -> Stack {
        self.walk.begin(start);
        let mut walked = self.finish(code, libraries, stack, stop);
        let registers = self.walk.registers();
        let Some(caller) = deoptimization::mend(&mut walked, registers, &code.jvm, stack, start)
        else {
            return walked;
        };
        let mut at_caller = Start { anchor: caller, ..*start };
        at_caller.move_to_anchor(stack);
        self.walk.begin(&at_caller);
        let callers = self.finish(code, libraries, stack, stop);
        walked.frames.extend(callers.frames);
        ends::shorten(&mut walked.frames);
        Stack { outcome: callers.outcome, has_guessed: callers.has_guessed, ..walked }
    }

    /// Walks the frames of a virtual thread that is on no carrier. They lie in `heap`.
    pub fn walk_unmounted(
        &mut self,
        code: &mut Code,
        libraries: &mut Libraries,
        heap: &impl Memory,
        continuation: u64,
    ) -> Stack {
        self.walk.begin_unmounted(&code.jvm.layout, continuation);
        self.finish(code, libraries, heap, None)
    }

    fn finish(
        &mut self,
        code: &mut Code,
        libraries: &mut Libraries,
        stack: &impl Memory,
        stop: Option<&Rejoin>,
    ) -> Stack {
        let layout = code.jvm.layout;
        let memory = code.cached_memory();
        let mut target = UserTarget { code, memory, libraries, stack, used: Vec::new() };
        let mut outcome = Some(Outcome::Truncated);
        for _ in 0..MAX_STEPS {
            if stop.is_some_and(|point| self.walk.is_at(point)) {
                outcome = None;
                break;
            }
            if let Some(end) = self.walk.step(&mut target, &layout, &mut self.frames) {
                outcome = Some(end);
                break;
            }
        }
        Stack {
            frames: ends::in_order(&*self.frames, self.walk.depth()).into(),
            outcome,
            has_guessed: self.walk.guessed_at != 0,
            used: target.used,
        }
    }
}

struct UserTarget<'a, S> {
    code: &'a mut Code,
    memory: Remote,
    libraries: &'a mut Libraries,
    stack: &'a S,
    used: Vec<UsedRule>,
}

impl<S: Memory> Memory for UserTarget<'_, S> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.memory.read(address, into)
    }
}

impl<S: Memory> Target for UserTarget<'_, S> {
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        self.stack.get(address)
    }

    fn stack_bytes(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.stack.read(address, into)
    }

    fn mapping(&mut self, _: &JvmLayout, pc: u64) -> Option<Mapping> {
        self.code.space.mapping_at(pc, self.libraries)
    }

    fn rule(&mut self, code: CodeId, offset: u64, interrupted: bool, into: &mut Rule) {
        *into = self.code.rule(code, offset, interrupted);
        if *into != Rule::UNKNOWN {
            self.used.push(UsedRule { code, offset, rule: *into });
        }
    }
}
