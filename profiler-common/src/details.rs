//! What a wait was for, and who ended or prolonged it. The kernel sends these details in a record
//! of their own before the sample, since most samples have none.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::record::Tag;

/// A path is cut once it has this many bytes.
pub const MAX_PATH_BYTES: usize = 256;

/// The `ENDPOINT_*` values say what an [`Endpoint`] is.
pub const ENDPOINT_NONE: u16 = 0;
/// The endpoint is a server that the JVM has connected to.
pub const ENDPOINT_PEER: u16 = 1;
/// The endpoint is a server whose data the waker had just read. The waiter had no socket itself.
pub const ENDPOINT_PEER_OF_WAKER: u16 = 2;
/// The endpoint is one of the JVM's own clients, whose address is personal data and is not read.
pub const ENDPOINT_CLIENT: u16 = 3;
/// The endpoint is a pipe that has no name.
pub const ENDPOINT_PIPE: u16 = 4;
/// The endpoint is an open file. `path` has the names from the file up to the root.
pub const ENDPOINT_FILE: u16 = 5;
/// The same, but the names stop short of the root.
pub const ENDPOINT_DEEP_FILE: u16 = 6;
/// The endpoint is a file that is not open yet. `path` is as the program has given it.
pub const ENDPOINT_PATH: u16 = 7;

/// The `RIVAL_*` values say who had the CPU while a thread was ready to run.
pub const RIVAL_UNKNOWN: u32 = 0;
pub const RIVAL_SAME_PROCESS: u32 = 1;
pub const RIVAL_KERNEL: u32 = 2;
pub const RIVAL_OTHER_PROCESS: u32 = 3;

/// What is at the other end of a descriptor.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Endpoint {
    /// One of the `ENDPOINT_*` values, which decides which other fields are valid.
    pub kind: u16,
    pub path_bytes: u16,
    pub port: u16,
    pub local_port: u16,
    pub descriptor: u64,
    pub inode: u64,
    /// An IPv6 address, or an IPv4 address that is mapped to one.
    pub address: [u8; 16],
    /// Each name ends with a zero byte. The last can begin just short of [`MAX_PATH_BYTES`].
    pub path: [u8; 2 * MAX_PATH_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Details {
    pub tag: Tag,
    /// The address of the thread's `parkBlocker`, or zero.
    pub blocker: u64,
    /// The id of the thread that ended a long wait, or zero.
    pub waker: u64,
    /// One of the `RIVAL_*` values.
    pub rival: u32,
    /// The id of a rival process, or zero if it is outside jprof's pid namespace.
    pub rival_id: u32,
    pub rival_name: [u8; 16],
    pub endpoint: Endpoint,
}

impl Details {
    /// A record has these bytes, and then as much of the path as is in use.
    pub const FIXED_BYTES: usize = offset_of!(Self, endpoint) + offset_of!(Endpoint, path);

    #[inline(always)]
    pub fn clear(&mut self) {
        (self.blocker, self.waker, self.rival) = (0, 0, RIVAL_UNKNOWN);
        (self.endpoint.kind, self.endpoint.path_bytes) = (ENDPOINT_NONE, 0);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.blocker | self.waker | u64::from(self.rival) | u64::from(self.endpoint.kind) == 0
    }
}
