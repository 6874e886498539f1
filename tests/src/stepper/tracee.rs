//! Single-steps one thread with ptrace.

use std::{cell::RefCell, collections::HashMap};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register};
use jprof_capture::target::process::Remote;
use jprof_common::{layout::JvmLayout, memory::Memory, record::PAGE_BYTES, unwind::Registers};
use nix::{
    sys::{
        ptrace,
        signal::Signal,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

pub struct Tracee {
    thread: Pid,
    memory: Remote,
    pub registers: Registers,
    thread_pointer: u64,
    /// Pages of the stack that have been read since the last step.
    pages: RefCell<HashMap<u64, Option<Vec<u8>>>>,
}

/// The effect of one step.
pub struct Event {
    pub before: Registers,
    pub instruction: Instruction,
    /// The instruction faulted, and the thread is now at the start of a signal handler.
    pub is_signal: bool,
}

impl Event {
    pub fn is_bytecode_dispatch(&self) -> bool {
        self.instruction.flow_control() == FlowControl::IndirectBranch
            && self.instruction.memory_index() == Register::RBX
    }

    pub fn instruction_text(&self) -> String {
        format!("{:?} at {:#x}", self.instruction.code(), self.before.pc)
    }
}

impl Tracee {
    pub fn attach(thread: u32, memory: Remote) -> Self {
        let thread = Pid::from_raw(thread as i32);
        ptrace::seize(thread, ptrace::Options::PTRACE_O_EXITKILL).unwrap();
        ptrace::interrupt(thread).unwrap();
        let mut tracee = Self {
            thread,
            memory,
            registers: Registers::default(),
            thread_pointer: 0,
            pages: RefCell::default(),
        };
        while let Some(signal) = tracee.wait() {
            ptrace::step(thread, signal).unwrap();
        }
        tracee
    }

    pub fn java_thread(&self, layout: &JvmLayout) -> u64 {
        layout.thread.local_slot.read(&self.memory, self.thread_pointer).unwrap()
    }

    pub fn step(&mut self) -> Event {
        let before = self.registers;
        let bytes = self.memory.bytes_at_most(before.pc, 16).unwrap();
        let instruction = Decoder::with_ip(64, &bytes, before.pc, DecoderOptions::NONE).decode();
        ptrace::step(self.thread, None).unwrap();
        let mut is_signal = false;
        while let Some(signal) = self.wait() {
            is_signal = true;
            ptrace::step(self.thread, signal).unwrap();
        }
        Event { before, instruction, is_signal }
    }

    /// Returns the signal that the thread is about to receive, if that is why it stopped.
    fn wait(&mut self) -> Option<Signal> {
        let status = waitpid(self.thread, Some(WaitPidFlag::__WALL)).unwrap();
        let r = ptrace::getregs(self.thread).unwrap();
        let general = [
            r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ];
        self.registers.general[..general.len()].copy_from_slice(&general);
        (self.registers.pc, self.thread_pointer) = (r.rip, r.fs_base);
        self.pages.get_mut().clear();
        match status {
            WaitStatus::Stopped(_, signal) if signal != Signal::SIGTRAP => Some(signal),
            _ => None,
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = ptrace::detach(self.thread, None);
    }
}

impl Memory for Tracee {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let within = address as usize % PAGE_BYTES;
        if within + into.len() > PAGE_BYTES {
            return self.memory.read(address, into);
        }
        let (mut pages, start) = (self.pages.borrow_mut(), address - within as u64);
        let page =
            pages.entry(start).or_insert_with(|| self.memory.bytes(start, PAGE_BYTES as u64));
        into.copy_from_slice(&page.as_ref()?[within..within + into.len()]);
        Some(())
    }
}
