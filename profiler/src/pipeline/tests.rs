use jprof_model::{
    events::Event,
    examples::{self, SECOND, START},
    samples::SERVICE_NAME,
};
use jprof_report::filter::Criteria;

use super::*;

/// Writes down each call that it gets.
struct Spy {
    aggregation: Aggregation,
    calls: Vec<String>,
}

impl Destination for Spy {
    fn aggregation(&self) -> Aggregation {
        self.aggregation
    }

    fn add_batch(&mut self, labels: &Arc<Labels>, _: &mut Batch) {
        self.calls.push(format!("batch of {}", labels[SERVICE_NAME]));
    }

    fn end_round(&mut self, _: bool) {
        self.calls.push("round".into());
    }

    fn add_profile(&mut self, labels: &Arc<Labels>, profile: &mut Profile) {
        self.calls.push(format!("{} samples of {}", profile.total.count, labels[SERVICE_NAME]));
    }

    fn end_interval(&mut self) {
        self.calls.push("interval".into());
    }
}

fn spy(aggregation: Aggregation) -> Spy {
    Spy { aggregation, calls: Vec::new() }
}

/// Returns a batch with one sample, which begins `second` seconds into the run.
fn batch(service: &str, second: u64) -> (Arc<Labels>, Batch) {
    let mut batch = examples::empty(&[Event::CPU]);
    batch.range = START + second * SECOND..START + (second + 1) * SECOND;
    examples::add(&mut batch, Event::CPU, "main", "a.B.run", 0);
    (Arc::new([(SERVICE_NAME.into(), service.into())].into()), batch)
}

#[test]
fn each_interval_gives_each_service_a_profile_with_the_earliest_first() {
    let mut pipeline = Pipeline::new(None, spy(Aggregation::ByStack));
    pipeline.add_round(vec![batch("shop", 0)], false);
    pipeline.add_round(vec![batch("cart", 1), batch("shop", 1)], true);
    pipeline.add_round(vec![batch("shop", 2)], true);
    assert_eq!(
        pipeline.destination.calls.join(", "),
        "batch of shop, round, \
         batch of cart, batch of shop, round, 2 samples of shop, 1 samples of cart, interval, \
         batch of shop, round, 1 samples of shop, interval"
    );
}

#[test]
fn samples_are_added_up_only_as_far_as_some_destination_needs() {
    let requests_in_profiles = |needs: &[Aggregation]| {
        let list = needs.iter().map(|it| Box::new(spy(*it)) as Box<dyn Destination + Send>);
        let mut pipeline = Pipeline::new(None, Vec::from_iter(list));
        pipeline.add(batch("shop", 0).0, examples::varied());
        pipeline.take_profiles().first().map(|(_, cpu)| cpu.requests.len())
    };
    assert_eq!(requests_in_profiles(&[Aggregation::None]), None);
    assert_eq!(requests_in_profiles(&[Aggregation::None, Aggregation::ByStack]), Some(0));
    assert_eq!(requests_in_profiles(&[Aggregation::ByRequest, Aggregation::ByStack]), Some(2));
}

#[test]
fn a_batch_that_the_filter_drops_reaches_neither_the_destination_nor_the_totals() {
    let filter = Filter::new(Criteria { events: [Event::WALL].into(), ..Criteria::default() });
    let mut pipeline = Pipeline::new(Some(filter), spy(Aggregation::ByStack));
    pipeline.add_round(vec![batch("shop", 0)], true);
    assert_eq!(pipeline.destination.calls, ["round", "interval"]);
}
