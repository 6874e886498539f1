//! Tests the slow tasks of a real Kafka consumer.

use std::{thread::sleep, time::Duration};

use jprof_tests::{Jdk, services::Kafka};

use super::listing::record;

#[test]
fn the_slow_records_of_a_kafka_consumer_are_listed_under_its_method() {
    let kafka = Kafka::start(&Jdk::newest());
    // A turn takes 1.4 seconds, so at least four slow records lie wholly within the recording.
    let ((), listed) = record(&kafka.consumer, || sleep(Duration::from_secs(7)));
    let mut methods = Vec::new();
    for task in &listed {
        assert_eq!(task.json["route"], "example.kafka.Orders.consume", "{}", task.json);
        assert!((task.millis / 600.0 - 1.0).abs() <= 0.1, "{}", task.json);
        methods.push(task.main_cause("method"));
    }
    methods.sort_unstable();
    let counts = Vec::from_iter(methods.chunk_by(PartialEq::eq).map(|it| (it[0], it.len() >= 2)));
    assert_eq!(counts, [("example.Work.compute", true), ("example.Work.sleep", true)]);
}
