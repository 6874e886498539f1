//! What x86-64 instructions do to a symbolic state.

use std::ops::Range;

use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};
use jprof_common::{
    arch::{
        FP, SP,
        x86_64::{ARCH, RAX, RCX, RDI, RDX, RSI},
    },
    rule::{Rule, RuleKind},
};

use super::{
    machine::{Flow, Machine, Reference, is_within},
    symbolic::{State, Value},
};

const CALLER_SAVED: [u8; 9] = [RAX, RCX, RDX, RSI, RDI, 8, 9, 10, 11];
/// `push rbp; mov rbp, rsp`, as HotSpot's assembler encodes it.
pub const FRAME_SETUP: [u8; 4] = [0x55, 0x48, 0x8b, 0xec];

/// Restores the first instruction of a retired method. The jump over it has five bytes, and the
/// bytes after it tell which of three instructions was there.
pub fn unpatch_entry(entry: &mut [u8], frame_bytes: i32) {
    let Some(first @ [0xe9, ..]) = entry.first_chunk_mut::<7>() else { return };
    match first[5..] {
        // mov [rsp - n], eax, which bangs the stack
        [_, 0xff] => first[..3].copy_from_slice(&[0x89, 0x84, 0x24]),
        // sub rsp, n
        [0, 0] => {
            first[..3].copy_from_slice(&[0x48, 0x81, 0xec]);
            first[3..].copy_from_slice(&frame_bytes.wrapping_sub(8).to_le_bytes());
        }
        // nop
        _ => first[..5].copy_from_slice(&[0x0f, 0x1f, 0x44, 0, 0]),
    }
}

/// Returns the length of the instruction that a jump to `target` replaces. C1 puts a jump over an
/// instruction whose operand it does not know yet, and the bytes that are left after the jump are
/// not code. Just before the jump's target, a record in the guise of `mov eax, n` has the length.
fn length_of_patch_site(code: &[u8], target: usize) -> Option<usize> {
    const JUMP_BYTES: usize = 5;
    let [0xb8, 0, _, skipped, length, 0xe8] = *code.get(target.checked_sub(5)?..)?.first_chunk()?
    else {
        return None;
    };
    Some(usize::from(length)).filter(|length| (JUMP_BYTES..=32).contains(length) && skipped >= 5)
}

pub fn system_call_rule(code: &[u8], offset: usize) -> Option<Rule> {
    // mov rax, SYS_rt_sigreturn; syscall
    if is_within(code, offset, &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05], 0..=9) {
        return Some(Rule::of_kind(RuleKind::SIGNAL));
    }
    // musl ends a thread with `munmap` of its own stack, and then `exit`.
    let unmaps_itself = [0xb8, 0x0b, 0, 0, 0, 0x0f, 0x05, 0x48, 0x31, 0xff, 0xb8, 0x3c];
    if is_within(code, offset, &unmaps_itself, 7..=17) {
        return Some(Rule::of_kind(RuleKind::ROOT));
    }
    // The pc may be between a `clone` or `clone3` and the branch that parts the two threads.
    let calls = [[0xb8, 0x38, 0, 0, 0, 0x0f, 0x05], [0xb8, 0xb3, 0x01, 0, 0, 0x0f, 0x05]];
    // musl has `mov [rsi], rcx` before the call, and its new thread soon calls its function.
    let is_cloning = calls.iter().any(|call| is_within(code, offset, call, 7..=14))
        || is_within(code, offset, &[0x48, 0x89, 0x0e, 0x0f, 0x05, 0x85, 0xc0], 5..=12);
    is_cloning.then_some(Rule { kind: RuleKind::CLONING, ..ARCH.frameless })
}

pub fn references(code: &[u8]) -> Vec<(usize, Reference)> {
    let reference = |it: Instruction| {
        let reference = if it.is_call_near() {
            Reference::Call(it.near_branch_target() as usize)
        } else {
            Reference::Address(taken_address(&it)?)
        };
        Some((it.ip() as usize, reference))
    };
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().filter_map(reference).collect()
}

/// Returns the offset that a `lea` computes from the pc.
fn taken_address(instruction: &Instruction) -> Option<usize> {
    (instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand())
        .then(|| instruction.ip_rel_memory_address() as usize)
}

pub struct Code<'a> {
    bytes: &'a [u8],
    decoder: Decoder<'a>,
    instruction: Instruction,
    info: InstructionInfoFactory,
    is_caller_aligned: bool,
}

impl Machine for Code<'_> {
    fn run(&mut self, offset: usize, state: &mut State) -> (usize, Flow) {
        if self.decoder.set_position(offset).is_err() {
            return (offset + 1, Flow::Stop);
        }
        self.decoder.set_ip(offset as u64);
        self.decoder.decode_out(&mut self.instruction);
        let instruction = &self.instruction;
        if instruction.is_invalid() {
            return (offset + 1, Flow::Stop);
        }
        let (next, target) =
            (offset + instruction.len(), instruction.near_branch_target() as usize);
        let flow = match instruction.flow_control() {
            FlowControl::Next if instruction.code() == Opcode::Hlt => Flow::Stop,
            FlowControl::Next | FlowControl::XbeginXabortXend => {
                self.apply(state, offset);
                Flow::Next
            }
            // A call to the next instruction only pushes the pc.
            FlowControl::Call if target == next => {
                push(state, None, offset);
                Flow::Next
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                let is_system_call = instruction.code() == Opcode::Syscall;
                let clobbered: &[u8] = if is_system_call { &[RAX, RCX, 11] } else { &CALLER_SAVED };
                clobbered.iter().for_each(|register| state.set(*register, None, offset));
                state.forget_popped();
                Flow::Call
            }
            FlowControl::ConditionalBranch => Flow::Branch(target),
            FlowControl::UnconditionalBranch => match length_of_patch_site(self.bytes, target) {
                Some(length) if target > offset => return (offset + length, Flow::Branch(target)),
                _ => Flow::Jump(target),
            },
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::Return => Flow::Return,
            FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
        };
        (next, flow)
    }

    /// Graal takes the table's address with `lea` just before the jump. Each entry ends with the
    /// distance from the table to its case, and in a hashed table it begins with its key.
    fn jump_table(&self, offset: usize) -> Option<Range<usize>> {
        const REACH: usize = 40;
        let decode_from = |start: usize| {
            let bytes = self.bytes.get(start..offset).unwrap_or_default();
            Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE).into_iter()
        };
        let (lea, start) = (offset.saturating_sub(REACH)..offset).find_map(|lea| {
            let start = taken_address(&decode_from(lea).next()?)?;
            (offset..self.bytes.len()).contains(&start).then_some((lea, start))
        })?;
        let load = decode_from(lea).find(|it| it.memory_index() != Register::None)?;
        let entry_bytes = load.memory_index_scale() as usize;
        let (mut end, mut first_case) = (start, self.bytes.len());
        while end < first_case
            && let Some(entry) = self.bytes.get(end..end + entry_bytes)
            && let Some(distance) = entry.last_chunk().map(|it| i32::from_le_bytes(*it))
            && let Some(case) = start.checked_add_signed(distance as isize)
            && case < self.bytes.len()
            && !(start..end + entry_bytes).contains(&case)
        {
            first_case = if case > start { first_case.min(case) } else { first_case };
            end += entry_bytes;
        }
        Some(start..end)
    }
}

impl<'a> Code<'a> {
    pub fn new(code: &'a [u8], is_caller_aligned: bool) -> Self {
        let decoder = Decoder::new(64, code, DecoderOptions::NONE);
        Self {
            bytes: code,
            decoder,
            instruction: Instruction::default(),
            info: InstructionInfoFactory::new(),
            is_caller_aligned,
        }
    }

    fn apply(&mut self, state: &mut State, site: usize) {
        let instruction = &self.instruction;
        let first = operand_register(instruction, 0);
        match (instruction.mnemonic(), first) {
            (Mnemonic::Push | Mnemonic::Pushfq, _) => {
                push(state, operand(instruction, 0, state), site)
            }
            (Mnemonic::Pop | Mnemonic::Popfq, _) => {
                let value = pop(state, site);
                write(instruction, state, value, site);
            }
            (Mnemonic::Leave, _) => {
                state.set(SP, state.get(FP), site);
                let saved = pop(state, site);
                state.set(FP, saved, site);
            }
            (Mnemonic::Mov, _) if first.is_some() || instruction.op0_kind() == OpKind::Memory => {
                write(instruction, state, operand(instruction, 1, state), site);
            }
            (Mnemonic::Lea, Some(register)) => {
                state.set(register, address(instruction, state), site)
            }
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), Some(register)) => {
                let amount = instruction.try_immediate(1).ok().map(|amount| amount as i32);
                let amount =
                    amount.map(|it| if mnemonic == Mnemonic::Sub { it.wrapping_neg() } else { it });
                state.set(
                    register,
                    state.get(register).zip(amount).map(|(old, it)| old.plus(it)),
                    site,
                );
            }
            (Mnemonic::And, Some(SP))
                if self.is_caller_aligned
                    && instruction.try_immediate(1).is_ok_and(|mask| mask as i64 == -16)
                    && state.frame_bytes().is_some_and(|bytes| bytes % 16 == 0) => {}
            // Most instructions of a compiled method cannot change a followed value, and the full
            // list of an instruction's effects is slow to get.
            _ if first != Some(SP) && state.knows_only_sp() => {}
            _ => {
                let info =
                    self.info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
                let written = info.used_registers().iter().filter(|used| {
                    !matches!(used.access(), OpAccess::None | OpAccess::Read | OpAccess::CondRead)
                });
                for register in written.filter_map(|used| number(used.register().full_register())) {
                    state.set(register, None, site);
                }
            }
        }
    }
}

fn push(state: &mut State, value: Option<Value>, site: usize) {
    state.set(SP, state.get(SP).map(|sp| sp.plus(-8)), site);
    if let Some(sp) = state.get(SP) {
        state.store(sp, value);
    }
}

fn pop(state: &mut State, site: usize) -> Option<Value> {
    let sp = state.get(SP)?;
    let value = state.load(sp);
    state.set(SP, Some(sp.plus(8)), site);
    value
}

/// Only whole general registers hold values that are followed.
fn number(register: Register) -> Option<u8> {
    register.is_gpr64().then(|| register.number() as u8).filter(|number| *number < 16)
}

fn operand_register(instruction: &Instruction, index: u32) -> Option<u8> {
    number(instruction.op_register(index))
        .filter(|_| instruction.op_kind(index) == OpKind::Register)
}

fn address(instruction: &Instruction, state: &State) -> Option<Value> {
    let base = number(instruction.memory_base())
        .filter(|_| instruction.memory_index() == Register::None)?;
    Some(state.get(base)?.plus(instruction.memory_displacement32() as i32))
}

fn operand(instruction: &Instruction, index: u32, state: &State) -> Option<Value> {
    match instruction.op_kind(index) {
        OpKind::Memory => state.load(address(instruction, state)?),
        _ => state.get(operand_register(instruction, index)?),
    }
}

/// Writes to the first operand.
fn write(instruction: &Instruction, state: &mut State, value: Option<Value>, site: usize) {
    if let Some(register) = operand_register(instruction, 0) {
        state.set(register, value, site);
    } else if instruction.op0_kind() == OpKind::Memory
        && let Some(address) = address(instruction, state)
    {
        state.store(address, value);
    }
}
