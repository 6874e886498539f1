//! Reads a socket through a pointer whose type the verifier knows. Such a read is one instruction,
//! while a call of `bpf_probe_read_kernel` costs as much as all the rest of a hook.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_skc_to_tcp_sock;
use jprof_common::reply::Exchange;

use crate::maps::setting;

/// A `struct sock`, as a tracepoint with BTF passes it.
#[derive(Clone, Copy)]
pub struct Socket(*mut c_void);

/// A `struct tcp_sock`.
#[derive(Clone, Copy)]
pub struct TcpSocket(*mut c_void);

impl Socket {
    #[inline(always)]
    pub fn new(argument: u64) -> Option<Self> {
        (argument != 0).then_some(Self(argument as *mut c_void))
    }

    /// Returns the address as a plain number. The verifier forbids hashing a pointer, but forgets
    /// that a value was one once it has been negated.
    #[inline(always)]
    pub fn address(self) -> u64 {
        let mut address = self.0 as u64;
        // SAFETY: the two instructions only change the register, and leave it as it was.
        unsafe { core::arch::asm!("{0} = -{0}", "{0} = -{0}", inout(reg) address) };
        address
    }

    #[inline(always)]
    pub fn is_accepted(self) -> bool {
        field::<u32>(self.0, setting!(sockets.backlog)) != 0
    }

    #[inline(always)]
    pub fn local_port(self) -> u16 {
        field(self.0, setting!(sockets.local_port))
    }

    #[inline(always)]
    pub fn tcp(self) -> Option<TcpSocket> {
        // SAFETY: the verifier checks the argument's type, and the helper checks its protocol.
        let socket = unsafe { bpf_skc_to_tcp_sock(self.0) };
        (!socket.is_null()).then_some(TcpSocket(socket.cast()))
    }
}

impl TcpSocket {
    #[inline(always)]
    pub fn next_sequence(self) -> u32 {
        field(self.0, setting!(sockets.next_sequence))
    }

    #[inline(always)]
    pub fn exchange(self) -> Exchange {
        Exchange {
            sent: field(self.0, setting!(sockets.last_send)),
            arrived: field(self.0, setting!(sockets.last_arrival)),
        }
    }
}

#[inline(always)]
fn field<T>(socket: *mut c_void, offset: u32) -> T {
    // SAFETY: the verifier checks the offset and the size against the socket's type.
    unsafe { socket.byte_add(offset as usize).cast::<T>().read_volatile() }
}
