//! Puts what the kernel has found at the other end of a descriptor into words.

use std::net::{Ipv6Addr, SocketAddr};

use jprof_common::details::{
    ENDPOINT_CLIENT, ENDPOINT_DEEP_FILE, ENDPOINT_FILE, ENDPOINT_PATH, ENDPOINT_PEER,
    ENDPOINT_PEER_OF_WAKER, ENDPOINT_PIPE, Endpoint,
};
use jprof_model::wait_facts::{CLIENT, WaitFacts};

/// Java connects to an IPv4 address through IPv6, but its users know the short form.
pub fn peer(endpoint: &Endpoint) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(endpoint.address).to_canonical(), endpoint.port)
}

pub fn facts(endpoint: &Endpoint) -> WaitFacts {
    let none = WaitFacts::default();
    let address = || Some(peer(endpoint).to_string().into());
    match endpoint.kind {
        ENDPOINT_PEER => WaitFacts { peer: address(), ..none },
        ENDPOINT_PEER_OF_WAKER => WaitFacts { waker_peer: address(), ..none },
        ENDPOINT_CLIENT => WaitFacts { peer: Some(CLIENT.into()), ..none },
        _ => WaitFacts { file: file(endpoint).map(Into::into), ..none },
    }
}

fn file(Endpoint { kind, path_bytes, descriptor, inode, path, .. }: &Endpoint) -> Option<String> {
    let text = String::from_utf8_lossy(path.get(..usize::from(*path_bytes))?);
    let from_root = || text.split_terminator('\0').rev().flat_map(|name| ["/", name]);
    Some(match (*kind, descriptor) {
        (ENDPOINT_PIPE, 1) => format!("pipe:[{inode}] (standard output)"),
        (ENDPOINT_PIPE, 2) => format!("pipe:[{inode}] (standard error)"),
        (ENDPOINT_PIPE, _) => format!("pipe:[{inode}]"),
        (ENDPOINT_FILE, _) if text.is_empty() => "/".into(),
        (ENDPOINT_FILE, _) => from_root().collect(),
        (ENDPOINT_DEEP_FILE, _) => ["…"].into_iter().chain(from_root()).collect(),
        (ENDPOINT_PATH, _) => text.split('\0').next()?.into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use jprof_common::{arch::NATIVE, memory::Memory, system_call::Subject};
    use nix::libc;

    use super::*;

    fn with_path(kind: u16, path: &[u8]) -> Endpoint {
        let mut endpoint = Endpoint { kind, path_bytes: path.len() as u16, ..Endpoint::zeroed() };
        endpoint.path[..path.len()].copy_from_slice(path);
        endpoint
    }

    #[test]
    fn a_files_names_are_put_in_order_from_the_root() {
        let names = b"app.log\0log\0var\0";
        let files = [
            with_path(ENDPOINT_FILE, names),
            with_path(ENDPOINT_DEEP_FILE, names),
            with_path(ENDPOINT_PATH, b"data/a b\0"),
            Endpoint { descriptor: 1, inode: 77, ..with_path(ENDPOINT_PIPE, b"") },
        ];
        assert_eq!(
            files.map(|it| file(&it).unwrap()),
            ["/var/log/app.log", "…/var/log/app.log", "data/a b", "pipe:[77] (standard output)"]
        );
    }

    #[test]
    fn a_peer_has_its_usual_spelling_and_a_client_has_no_address() {
        let spelled = |kind, address: &str| {
            let address = address.parse::<Ipv6Addr>().unwrap().octets();
            facts(&Endpoint { kind, address, port: 5432, ..Endpoint::zeroed() }).peer.unwrap()
        };
        assert_eq!(&*spelled(ENDPOINT_PEER, "::ffff:10.0.3.7"), "10.0.3.7:5432");
        assert_eq!(&*spelled(ENDPOINT_PEER, "fd00::7"), "[fd00::7]:5432");
        assert_eq!(&*spelled(ENDPOINT_CLIENT, "fd00::7"), CLIENT);
    }

    #[test]
    fn system_calls_have_the_numbers_that_the_c_library_gives_them() {
        struct Nines;
        impl Memory for Nines {
            fn read(&self, _: u64, into: &mut [u8]) -> Option<()> {
                into.copy_from_slice(&9_u32.to_ne_bytes());
                Some(())
            }
        }
        let subject = |number: libc::c_long, second| {
            Subject::of(NATIVE.processor, number as i16, [5, second], &Nines)
        };
        for number in [
            libc::SYS_read,
            libc::SYS_write,
            libc::SYS_pread64,
            libc::SYS_writev,
            libc::SYS_connect,
            libc::SYS_sendto,
            libc::SYS_recvmsg,
            libc::SYS_fcntl,
            libc::SYS_fsync,
            libc::SYS_fdatasync,
            libc::SYS_getdents64,
            libc::SYS_fallocate,
        ] {
            assert_eq!(subject(number, 1), Some(Subject::Descriptor(5)), "{number}");
        }
        for number in [libc::SYS_openat, libc::SYS_unlinkat, libc::SYS_newfstatat, libc::SYS_statx]
        {
            assert_eq!(subject(number, 1), Some(Subject::Path(1)), "{number}");
        }
        let others = [(libc::SYS_ppoll, 1), (libc::SYS_ppoll, 2), (libc::SYS_futex, 1)];
        assert_eq!(
            others.map(|it| subject(it.0, it.1)),
            [Some(Subject::Descriptor(9)), None, None]
        );
    }
}
