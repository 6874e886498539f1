//! What a blocked thread waits for, as far as its system call and the scheduler's state tell.

use jprof_common::{
    switch::Blocking,
    wait::{TASK_STOPPED_OR_TRACED, TASK_UNINTERRUPTIBLE},
};
use nix::libc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum KernelWait {
    /// The thread is a virtual one, or its system call was restarted and has lost its number.
    #[default]
    Unknown,
    /// A signal or a debugger has stopped the thread.
    Stopped,
    /// The thread waits for another thread, a time, a signal or a child process.
    Sleep,
    /// The thread waits for the kernel to change its address space, or to start a thread.
    Memory,
    /// The thread waits for a connection, or for any of several descriptors.
    Event,
    /// The thread waits for a socket or a pipe to have data.
    Input,
    /// The thread waits for a disk or a page, or for its peer to accept a connection or data.
    Transfer,
}

impl KernelWait {
    pub fn of(Blocking { system_call, run_state }: Blocking) -> Self {
        let has = |bits: u32| u32::from(run_state) & bits != 0;
        match libc::c_long::from(system_call) {
            _ if has(TASK_STOPPED_OR_TRACED) => Self::Stopped,
            libc::SYS_restart_syscall => Self::Unknown,
            libc::SYS_futex
            | libc::SYS_futex_waitv
            | libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_rt_sigsuspend
            | libc::SYS_rt_sigtimedwait
            | libc::SYS_semop
            | libc::SYS_semtimedop
            | libc::SYS_wait4
            | libc::SYS_waitid => Self::Sleep,
            libc::SYS_brk
            | libc::SYS_mmap
            | libc::SYS_mremap
            | libc::SYS_munmap
            | libc::SYS_mprotect
            | libc::SYS_madvise
            | libc::SYS_membarrier
            | libc::SYS_clone
            | libc::SYS_clone3
            | libc::SYS_exit => Self::Memory,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_pause => Self::Sleep,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_fork | libc::SYS_vfork => Self::Memory,
            // Reading a file sleeps uninterruptibly, and so does a page fault within any system
            // call.
            _ if has(TASK_UNINTERRUPTIBLE) => Self::Transfer,
            libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_ppoll
            | libc::SYS_pselect6
            | libc::SYS_epoll_pwait
            | libc::SYS_epoll_pwait2
            | libc::SYS_io_uring_enter => Self::Event,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait => Self::Event,
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg => Self::Input,
            _ => Self::Transfer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_of_the_task_tells_a_disk_from_a_socket() {
        const INTERRUPTIBLE: u32 = 1;
        for (expected, system_call, run_state) in [
            (KernelWait::Input, libc::SYS_read, INTERRUPTIBLE),
            (KernelWait::Transfer, libc::SYS_read, TASK_UNINTERRUPTIBLE),
            (KernelWait::Transfer, libc::SYS_write, INTERRUPTIBLE),
            (KernelWait::Transfer, libc::SYS_fsync, TASK_UNINTERRUPTIBLE),
            (KernelWait::Transfer, -1, TASK_UNINTERRUPTIBLE),
            (KernelWait::Memory, libc::SYS_mprotect, TASK_UNINTERRUPTIBLE),
            (KernelWait::Sleep, libc::SYS_futex, INTERRUPTIBLE),
            (KernelWait::Stopped, libc::SYS_read, 0x104),
        ] {
            let blocking =
                Blocking { system_call: system_call as i16, run_state: run_state as u16 };
            assert_eq!(KernelWait::of(blocking), expected, "{blocking:?}");
        }
    }
}
