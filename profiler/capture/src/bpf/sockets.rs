//! The hooks on reads and writes of TCP sockets, which time a server's slow responses.

use aya::{
    Ebpf,
    programs::{kprobe::KProbeLink, raw_trace_point::RawTracePointLink},
};
use jprof_common::kernel::SocketSettings;
use rustix::time::{ClockId, clock_getres};

use super::{
    SamplerError,
    btf::KernelTypes,
    host,
    programs::{NOTE_READ, SAMPLE_SENDMSG, SAMPLE_WRITE, attach_kprobe, attach_tracepoint},
};

/// This tracepoint runs whenever a task takes data from a TCP socket.
const READ_TRACEPOINT: &str = "tcp_rcv_space_adjust";
const WRITE_TRACEPOINT: &str = "sock_send_length";
pub const NO_SOCKET_HOOKS: &str = "requests lack their time in the server's queue, and asynchronous ones their end; use Linux 6.3 or later, or a kernel that is built with CONFIG_KPROBE_EVENTS";

/// The place where writes are seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteHook {
    /// The tracepoint `sock_send_length`, which Linux has from 6.3.
    Tracepoint,
    /// A kprobe on `tcp_sendmsg`.
    Kprobe,
}

impl WriteHook {
    /// Returns the best hook of this kernel with the settings for it, or `None` if it has none.
    pub fn best(types: &KernelTypes<'_>) -> Option<(Self, SocketSettings)> {
        let has_tracepoint = |name| types.has(&format!("btf_trace_{name}"));
        let hook = match has_tracepoint(WRITE_TRACEPOINT) {
            true => Self::Tracepoint,
            false => host::has_kprobes().then_some(Self::Kprobe)?,
        };
        let settings = SocketSettings {
            // The coarse clocks advance once in each jiffy.
            tick_nanos: clock_getres(ClockId::MonotonicCoarse).tv_nsec as u32,
            backlog: types.offset("sock", &["sk_max_ack_backlog"])?,
            last_arrival: types.offset("inet_connection_sock", &["icsk_ack", "lrcvtime"])?,
            next_sequence: types.offset("tcp_sock", &["rcv_nxt"])?,
            peer_port: types.offset("sock_common", &["skc_dport"])?,
            local_port: types.offset("sock_common", &["skc_num"])?,
        };
        has_tracepoint(READ_TRACEPOINT).then_some((hook, settings))
    }

    /// Returns the name of this hook's BPF program.
    pub fn program(self) -> &'static str {
        if self == Self::Kprobe { SAMPLE_SENDMSG } else { SAMPLE_WRITE }
    }
}

/// The attached hooks on sockets. Dropping this detaches them.
pub struct SocketHooks {
    _tracepoints: Vec<RawTracePointLink>,
    _kprobe: Option<KProbeLink>,
}

impl SocketHooks {
    pub fn attach(object: &mut Ebpf, hook: WriteHook) -> Result<Self, SamplerError> {
        let mut tracepoints = Vec::new();
        let mut kprobe = None;
        // Writes are hooked first, so that no response can go unseen and make the next write slow.
        match hook {
            WriteHook::Tracepoint => {
                tracepoints.push(attach_tracepoint(object, SAMPLE_WRITE, WRITE_TRACEPOINT)?);
            }
            WriteHook::Kprobe => {
                kprobe = Some(attach_kprobe(object, SAMPLE_SENDMSG, "tcp_sendmsg")?)
            }
        }
        tracepoints.push(attach_tracepoint(object, NOTE_READ, READ_TRACEPOINT)?);
        Ok(Self { _tracepoints: tracepoints, _kprobe: kprobe })
    }
}
