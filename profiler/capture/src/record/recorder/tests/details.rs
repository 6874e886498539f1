//! Tests that what the kernel says of a wait's resource reaches the samples.

use std::net::Ipv4Addr;

use bytemuck::Zeroable;
use jprof_common::{
    details::{Details, ENDPOINT_CLIENT, ENDPOINT_PEER, Endpoint, RIVAL_KERNEL},
    record::{EVENT_REPLY, SampleHeader},
};
use jprof_model::{
    events::Event,
    state::State,
    wait_facts::{KERNEL, WaitFacts},
};

use super::{MILLI, Recording, a_second_ago, playback::Stored, thread_id, wait_times};

const READER: u32 = 7;

fn socket(kind: u16) -> Endpoint {
    let address = Ipv4Addr::new(10, 0, 3, 7).to_ipv6_mapped().octets();
    Endpoint { kind, address, port: 8080, local_port: 40_000, ..Endpoint::zeroed() }
}

#[test]
fn only_the_part_of_a_wait_that_is_for_a_cpu_has_the_rival_and_the_next_wait_has_none() {
    let mut recording = Recording::of(&[Event::WALL]);
    let since = a_second_ago();
    recording.send(Stored::Details(Details { rival: RIVAL_KERNEL, ..Details::zeroed() }.into()));
    for start in [since, since + 200 * MILLI] {
        let times = wait_times(start, start + 50 * MILLI, start + 100 * MILLI);
        recording.send_sample(recording.switch(READER, times));
    }
    let batch = recording.end_round();
    let rivals = batch.samples.iter().map(|sample| {
        let facts = batch.table.attributes.get(sample.attributes).map(WaitFacts::of);
        (sample.state == Some(State::Runnable), facts.and_then(|it| it.rival))
    });
    let kernel = Some(KERNEL.into());
    assert_eq!(
        Vec::from_iter(rivals),
        [(false, None), (true, kernel), (false, None), (true, None)]
    );
}

#[test]
fn a_reply_has_its_peer_and_its_times_and_data_from_a_client_is_no_reply() {
    let mut recording = Recording::of(&[Event::WALL]);
    let sent = a_second_ago();
    for kind in [ENDPOINT_PEER, ENDPOINT_CLIENT] {
        let wait = wait_times(sent, sent + 300 * MILLI, sent + 305 * MILLI);
        let header = recording.header(EVENT_REPLY, READER, wait.end);
        recording
            .send(Stored::Details(Details { endpoint: socket(kind), ..Details::zeroed() }.into()));
        recording.send_sample(SampleHeader { wait, weight: 1, ..header });
    }
    let batch = recording.end_round();
    let [reply] = batch.replies[..] else { panic!("{:?}", batch.replies) };
    assert_eq!((reply.peer.to_string(), reply.local_port), ("10.0.3.7:8080".into(), 40_000));
    assert_eq!([reply.arrived - reply.sent, reply.read - reply.arrived], [300 * MILLI, 5 * MILLI]);
    assert_eq!((thread_id(&batch, reply.thread), batch.samples.len()), (READER, 0));
}
