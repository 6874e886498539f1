//! Keeps the samples and responses of one request or of some routes, and says why a request is missing.

use std::{collections::BTreeSet, sync::Arc};

use jprof_model::{
    events,
    request::{ContextValues, NO_REQUESTS, Request},
    samples::{Batch, Sample, TimeRange},
    text::short_name,
};

use super::{
    Criteria, Identity, Pattern, RequestId, inventory::Inventory, service::services,
    time::local_with_millis, worker_of,
};

/// Whether a route or a span's name has the pattern of a path, as `GET /orders` does.
pub fn is_route(name: &str) -> bool {
    name.starts_with('/') || name.contains(" /")
}

/// Returns the name under which a request is listed. The span's name stands in where it says more
/// than the route, as in files that store no routes.
pub fn route_or_name(Request { route, name, .. }: &Request) -> &Arc<str> {
    if route.is_empty() || (!is_route(route) && is_route(name)) { name } else { route }
}

pub(super) fn has_route(request: &Request, routes: &[Pattern]) -> bool {
    let route = route_or_name(request);
    !route.is_empty() && routes.iter().any(|pattern| pattern.is_in(route))
}

/// Drops what belongs to other requests and routes than those of the criteria.
pub(super) fn keep(batch: &mut Batch, criteria: &Criteria) {
    if !criteria.routes.is_empty() {
        let matches = batch.table.requests.iter().map(|it| has_route(it, &criteria.routes));
        let matches = Vec::from_iter(matches);
        let is_kept = |request: Option<u32>| request.is_some_and(|it| matches[it as usize]);
        batch.samples.retain(|sample| is_kept(sample.request));
        batch.responses.retain(|response| is_kept(response.request));
        batch.replies.retain(|reply| is_kept(reply.request));
    }
    if let Some(id) = &criteria.request {
        let is_wanted = matcher(batch, id);
        let samples = Vec::from_iter(samples(batch).map(|it| is_wanted(&it)));
        let responses = Vec::from_iter(responses(batch).map(|it| is_wanted(&it)));
        let replies = Vec::from_iter(replies(batch).map(|it| is_wanted(&it)));
        drop(is_wanted);
        let [mut samples, mut responses, mut replies] =
            [samples, responses, replies].map(Vec::into_iter);
        batch.replies.retain(|_| replies.next() == Some(true));
        batch.samples.retain(|_| samples.next() == Some(true));
        batch.responses.retain(|_| responses.next() == Some(true));
    }
}

/// What a sample, a response and a reply have in common. The indices are into the batch's table.
struct Evidence {
    thread: u32,
    request: Option<u32>,
    time: TimeRange,
}

fn samples(batch: &Batch) -> impl Iterator<Item = Evidence> {
    batch.samples.iter().map(|sample: &Sample| Evidence {
        thread: worker_of(sample).0,
        request: sample.request,
        time: sample.time..sample.time.saturating_add(sample.duration),
    })
}

fn responses(batch: &Batch) -> impl Iterator<Item = Evidence> {
    let all = batch.responses.iter();
    all.map(|it| Evidence { thread: it.thread, request: it.request, time: it.written..it.written })
}

fn replies(batch: &Batch) -> impl Iterator<Item = Evidence> {
    let all = batch.replies.iter();
    all.map(|it| Evidence { thread: it.thread, request: it.request, time: it.read..it.read })
}

/// Returns the test of whether a sample or a response of this batch belongs to `id`.
fn matcher(batch: &Batch, id: &RequestId) -> impl Fn(&Evidence) -> bool {
    let by_label = Vec::from_iter(batch.table.requests.iter().map(|it| id.is_of(it)));
    let (short_id, no_context) = (id.short_id(), ContextValues::default());
    move |evidence| {
        let thread = &batch.table.threads[evidence.thread as usize];
        let request = batch.table.request(evidence.request);
        let identity = request.and_then(|it| Identity::of(thread.process, it));
        let is_by_id = match (&id.footprint, identity) {
            (Some(footprint), Some(identity)) => footprint.identities.contains(&identity),
            (Some(footprint), None) => {
                let context = request.map_or(&no_context, |it| &it.context);
                thread.process == footprint.process
                    && footprint.has_work(&thread.name, &evidence.time, context)
            }
            (None, identity) => short_id.zip(identity).is_some_and(|(id, it)| it.id() == id),
        };
        is_by_id || evidence.request.is_some_and(|it| by_label[it as usize])
    }
}

/// Where the request that was asked for appears, before any filter has dropped a sample.
#[derive(Default)]
pub(super) struct Sightings {
    time: Option<TimeRange>,
    /// A service that has the request, and that was not asked for.
    other_service: Option<String>,
    is_in_service: bool,
    is_in_range: bool,
}

impl Sightings {
    pub fn add(
        &mut self,
        batch: &Batch,
        id: &RequestId,
        wanted_services: &BTreeSet<String>,
        range: Option<&TimeRange>,
    ) {
        let services = services(batch);
        let found = samples(batch).chain(responses(batch)).filter(matcher(batch, id));
        for Evidence { thread, time, .. } in found {
            let all = self.time.get_or_insert(time.clone());
            *all = all.start.min(time.start)..all.end.max(time.end);
            self.is_in_range |= range.is_none_or(|it| time.start < it.end && time.end >= it.start);
            let service = services.get(&batch.table.threads[thread as usize].process);
            match service
                .filter(|it| !wanted_services.is_empty() && !wanted_services.contains(**it))
            {
                Some(other) => _ = self.other_service.get_or_insert_with(|| short_name(other)),
                None => self.is_in_service = true,
            }
        }
    }

    /// Says why the filter has kept no sample of the request.
    pub fn why_missing(
        &self,
        id: &RequestId,
        criteria: &Criteria,
        inventory: &Inventory,
    ) -> String {
        let Some(time) = &self.time else { return why_unseen(id, criteria, inventory) };
        if let Some(service) = self.other_service.as_ref().filter(|_| !self.is_in_service) {
            format!("{id} is in the service {service:?}, which --service leaves out")
        } else if !self.is_in_range {
            let [first, last] = [time.start, time.end].map(local_with_millis);
            format!(
                "the samples of {id} are from {first} to {last}, which --from and --to leave out"
            )
        } else if criteria.has_filters_beside_request() {
            format!("{id} was recorded, but the other filters keep no sample of it; leave them out")
        } else {
            format!(
                "{id} has a response but no sample, so it has no stacks; leave out -o to see its times"
            )
        }
    }
}

fn why_unseen(id: &RequestId, criteria: &Criteria, inventory: &Inventory) -> String {
    // A reader skips the events that were not asked for, so nothing is known of those.
    let events = match criteria.events.is_empty() {
        true => String::new(),
        false => format!(
            "; only {} was searched, so try without -e",
            events::listed(criteria.events.iter().copied())
        ),
    };
    if id.short_id().is_some() {
        return format!(
            "no request has the id {id}; give the same files and filters as when --slowest listed it{events}"
        );
    }
    let reason = if !inventory.has_requests {
        NO_REQUESTS.into()
    } else if !id.may_be_trace() && !inventory.has_contexts {
        "it is no trace id, and no sample has a logging context; record with --context KEY".into()
    } else if !inventory.has_traces && !inventory.has_contexts {
        "no sample has any trace, so the JVM has no tracing that jprof can read; ask `jprof doctor --pid PID`, or take an id from --slowest".into()
    } else if !id.may_be_trace() || !inventory.has_traces {
        format!(
            "a value or an id must be whole and in its exact letter case; {}, and a quick request can have no sample; --slowest lists those that have one",
            inventory.time()
        )
    } else {
        format!(
            "{}, so the request came at another time, went to another JVM, or was too quick to be sampled; --slowest lists those that were",
            inventory.time()
        )
    };
    format!("no sample has the trace or context value {id}; {reason}{events}")
}
