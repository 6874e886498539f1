//! Adds up one event for each route, and for each value of the logging context.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use jprof_model::samples::{Batch, Sample};

use super::pools::StateSums;
use crate::filter::route_or_name;

/// Rows are limited, since a key such as a request id has a new value for every request.
const MAX_ROWS: usize = 2000;
const MAX_KEYS: usize = 8;
const OTHERS: &str = "[others]";

/// One table of sums by value for each key of the logging context. The key `None` has the table of
/// routes.
#[derive(Default)]
pub struct Routes(BTreeMap<Option<Arc<str>>, HashMap<Arc<str>, StateSums>>);

impl Routes {
    pub fn add<'a>(&mut self, batch: &Batch, samples: impl Iterator<Item = &'a Sample>) {
        let mut by_request = vec![None::<StateSums>; batch.table.requests.len()];
        for (sample, request) in samples.filter_map(|it| Some((it, it.request?))) {
            by_request[request as usize].get_or_insert_default().add(sample.state, sample.weight);
        }
        for (request, sums) in batch.table.requests.iter().zip(by_request) {
            let Some(sums) = sums else { continue };
            let route =
                Some(route_or_name(request)).filter(|it| !it.is_empty()).map(|it| (None, it));
            let values = request.context.iter().map(|(key, value)| (Some(key.clone()), value));
            for (key, value) in route.into_iter().chain(values) {
                if self.0.len() < MAX_KEYS || self.0.contains_key(&key) {
                    let rows = self.0.entry(key).or_default();
                    let has_room = rows.len() < MAX_ROWS || rows.contains_key(value);
                    rows.entry(if has_room { value.clone() } else { OTHERS.into() })
                        .or_default()
                        .add_all(&sums);
                }
            }
        }
    }

    /// Returns the title and the rows of each table.
    pub fn tables(&self) -> impl Iterator<Item = (String, Vec<(String, StateSums)>)> {
        self.0.iter().map(|(key, rows)| {
            let title = key
                .as_ref()
                .map_or("Routes and other spans".into(), |key| format!("Values of {key}"));
            (title, rows.iter().map(|(name, sums)| (name.to_string(), *sums)).collect())
        })
    }
}
