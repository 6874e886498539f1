//! Splits the total of each stack by request and by attributes, in bounded memory.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use jprof_model::{
    attributes::{AttributeTable, Attributes, AttributesId},
    frames::intern,
    request::Request,
};

use super::{Part, Profile, Sum};

/// This many parts without attributes take about 50 MB, if each has a request of its own.
const MAX_FULL_PARTS: usize = 200_000;
/// Once those are used up, this many more parts can keep their span's name and their route, and nothing else.
const MAX_NAMED_PARTS: usize = 100_000;
/// Parts with attributes have limits of their own, so that they cannot crowd requests out.
const MAX_PARTS_WITH_ATTRIBUTES: usize = 100_000;
const MAX_ATTRIBUTE_BYTES: usize = 16 << 20;
const ATTRIBUTES_DROPPED: &str = "some samples lost their attributes, since there were too many different ones to add up; a JFR file keeps them all";

#[derive(Default)]
pub struct Parts {
    requests: IndexSet<Request, RandomState>,
    attributes: AttributeTable,
    attribute_bytes: usize,
    /// The key holds the indices of the stack and of the request.
    without_attributes: IndexMap<(usize, u32), Sum, RandomState>,
    with_attributes: IndexMap<(usize, Option<u32>, AttributesId), Sum, RandomState>,
    /// The weight of the samples whose request has lost its ids and its logging context.
    without_ids: u64,
    has_dropped_attributes: bool,
}

impl Parts {
    /// Notes that `sum`, of the total of the stack with this index, has this request and these
    /// attributes.
    pub fn add(
        &mut self,
        stack: usize,
        request: Option<&Request>,
        attributes: Option<&Attributes>,
        sum: Sum,
    ) {
        let request = request.and_then(for_totals);
        if let Some(attributes) = attributes {
            if let Some(total) = self.part_with_attributes(stack, request.as_ref(), attributes) {
                *total += sum;
                return;
            }
            self.has_dropped_attributes = true;
        }
        if let Some(request) = request {
            self.add_without_attributes(stack, request, sum);
        }
    }

    /// Returns the total of a part, or `None` if the part is new and there is no room for it.
    fn part_with_attributes(
        &mut self,
        stack: usize,
        request: Option<&Request>,
        attributes: &Attributes,
    ) -> Option<&mut Sum> {
        let is_full = self.with_attributes.len() >= MAX_PARTS_WITH_ATTRIBUTES;
        if !self.attributes.contains(attributes) {
            if is_full || self.attribute_bytes >= MAX_ATTRIBUTE_BYTES {
                return None;
            }
            self.attribute_bytes += attributes.bytes();
        }
        let id = self.attributes.intern(attributes)?;
        let request = match request {
            Some(request) if is_full => Some(self.requests.get_index_of(request)? as u32),
            Some(request) => Some(intern(&mut self.requests, request)),
            None => None,
        };
        if is_full {
            self.with_attributes.get_mut(&(stack, request, id))
        } else {
            Some(self.with_attributes.entry((stack, request, id)).or_default())
        }
    }

    fn add_without_attributes(&mut self, stack: usize, mut request: Request, sum: Sum) {
        let has_room = self.without_attributes.len() < MAX_FULL_PARTS + MAX_NAMED_PARTS;
        if self.without_attributes.len() >= MAX_FULL_PARTS {
            let (name, route) = (request.name.clone(), request.route.clone());
            let named = Request { name, route, ..Request::default() };
            if named != request || !has_room {
                self.without_ids = self.without_ids.saturating_add(sum.weight);
            }
            request = named;
        }
        if has_room {
            let request = intern(&mut self.requests, &request);
            *self.without_attributes.entry((stack, request)).or_default() += sum;
        }
    }

    /// Gives the profile's stacks their parts, and the profile the tables that those refer to. The
    /// stacks must still have the indices that were given to [`Self::add`].
    pub fn finish(self, profile: &mut Profile) {
        for ((stack, request), sum) in self.without_attributes {
            let part = Part { request: Some(request), attributes: None, sum };
            profile.stacks[stack].parts.push(part);
        }
        for ((stack, request, id), sum) in self.with_attributes {
            profile.stacks[stack].parts.push(Part { request, attributes: Some(id), sum });
        }
        profile.requests = self.requests.into_iter().collect();
        profile.attributes = self.attributes;
        profile.without_ids = self.without_ids;
        if self.has_dropped_attributes {
            profile.notes.extend([&ATTRIBUTES_DROPPED.to_owned()]);
        }
    }
}

/// Returns what the formats of totals store of a request, if anything. They have no label for its
/// call or its times, so those must not keep parts apart.
fn for_totals(request: &Request) -> Option<Request> {
    Some(Request { call: 0, start: 0, end: 0, ..request.clone() })
        .filter(|it| *it != Request::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Sum = Sum { count: 1, weight: 10, variance: 0.0 };

    #[test]
    fn past_the_limit_on_parts_new_attributes_are_dropped_and_requests_are_kept() {
        let mut parts = Parts::default();
        let request = Request { name: "GET /pay".into(), ..Request::default() };
        for number in (0..MAX_PARTS_WITH_ATTRIBUTES + 7).chain([0]) {
            let attributes = Attributes::new([("file", &*number.to_string())]);
            parts.add(0, Some(&request), Some(&attributes), ONE);
        }
        assert_eq!(parts.with_attributes.len(), MAX_PARTS_WITH_ATTRIBUTES);
        assert_eq!(parts.with_attributes[0].count, 2);
        assert_eq!(parts.without_attributes[&(0, 0)].count, 7);
        assert!(parts.has_dropped_attributes);
        assert_eq!(parts.without_ids, 0);
    }

    #[test]
    fn past_the_limit_on_requests_routes_are_kept_and_only_lost_ids_are_counted() {
        let mut parts = Parts::default();
        let untraced = Request { route: "GET /pay".into(), call: 1, ..Request::default() };
        let traced = Request { trace: jprof_model::request::Id([1; 16]), ..untraced.clone() };
        (0..MAX_FULL_PARTS).for_each(|stack| parts.add(stack, Some(&traced), None, ONE));
        [traced, untraced].iter().for_each(|request| parts.add(0, Some(request), None, ONE));
        assert_eq!(parts.requests[1], Request { route: "GET /pay".into(), ..Request::default() });
        assert_eq!((parts.without_attributes[&(0, 1)].count, parts.without_ids), (2, ONE.weight));
    }

    #[test]
    fn past_the_limit_on_bytes_only_known_attributes_are_kept() {
        let mut parts = Parts::default();
        let [known, new] = ["a", "b"].map(|value| Attributes::new([("file", value)]));
        parts.add(0, None, Some(&known), ONE);
        assert_eq!(parts.attribute_bytes, known.bytes());
        parts.attribute_bytes = MAX_ATTRIBUTE_BYTES;
        parts.add(1, None, Some(&known), ONE);
        assert!(!parts.has_dropped_attributes);
        parts.add(1, None, Some(&new), ONE);
        assert!(parts.has_dropped_attributes && !parts.attributes.contains(&new));
        assert_eq!(parts.with_attributes.len(), 2);
    }
}
