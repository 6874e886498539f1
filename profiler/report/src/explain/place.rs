//! Sums a stack up in one method, preferably the application's own.

use std::sync::Arc;

use jprof_model::{frames::Kind, libraries::origin::origin, samples::Batch, text::short_name};

use super::ranked;

/// A list of places has only this many, since the rest tell a reader little.
const MAX_PLACES: usize = 2;

/// Where some time was spent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The method that [`place_of`] gives.
    pub method: Arc<str>,
    /// The Java method that `method` was calling for over half of the time, if there is one.
    pub callee: Option<Arc<str>>,
}

impl Place {
    pub(super) fn of_stack(batch: &Batch, stack: u32) -> Self {
        let method = place_of(batch, stack);
        let java = batch.table.lines(stack).filter(|line| line.kind.is_java());
        let callee = java.map(|line| &*line.function.name).take_while(|it| *it != method).last();
        Self {
            method: short_name(method).into(),
            callee: callee.filter(|it| !it.is_empty()).map(|it| short_name(it).into()),
        }
    }
}

/// Returns the frame that says best where a stack is. That is the innermost method of the
/// application, or else of a library, or else of the JDK, or else the innermost native frame.
pub fn place_of(batch: &Batch, stack: u32) -> &str {
    let lines = || batch.table.lines(stack);
    let java = lines().rev().filter(|line| line.kind.is_java()).map(|line| &*line.function.name);
    // Among libraries, one that jprof does not know is preferred, since it may be the application.
    let best = java.max_by_key(|name| (batch.application.origin(name), origin(name)));
    let other = || lines().find(|line| ![Kind::Kernel, Kind::Class].contains(&line.kind));
    best.or_else(|| Some(&other()?.function.name)).unwrap_or_default()
}

/// Adds up weights by method, and returns the heaviest methods, the largest first.
pub(super) fn heaviest<'a>(weights: impl Iterator<Item = (&'a Place, u64)>) -> Vec<Place> {
    let places = ranked(weights);
    let methods = ranked(places.iter().map(|(place, weight)| (&place.method, *weight)));
    let with_callee = |(method, total): (&Arc<str>, u64)| {
        let largest = places.iter().find(|(place, _)| place.method == *method);
        let dominant = largest.filter(|(_, weight)| *weight > total / 2);
        Place { method: method.clone(), callee: dominant.and_then(|(it, _)| it.callee.clone()) }
    };
    methods.into_iter().take(MAX_PLACES).map(with_callee).collect()
}
