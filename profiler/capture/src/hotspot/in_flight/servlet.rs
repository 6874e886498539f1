//! Finds the pattern of a request in any servlet container.

use crate::hotspot::heap::Heap;

const SPRING_PATTERN: &str = "org.springframework.web.servlet.HandlerMapping.bestMatchingPattern";
/// A request that has one of these attributes has failed, and Spring's pattern is that of the error page.
const ERROR_KEYS: [&str; 3] = [
    "jakarta.servlet.error.status_code",
    "javax.servlet.error.status_code",
    "org.eclipse.jetty.server.error_status",
];

/// Returns the pattern that Spring MVC has left in a request's map of attributes.
pub fn spring_pattern(heap: &Heap<'_>, attributes: u64) -> Option<String> {
    let has_failed = ERROR_KEYS.iter().any(|key| heap.look_up(attributes, key).is_some());
    heap.text(heap.look_up(attributes, SPRING_PATTERN).filter(|_| !has_failed)?)
}

/// Returns Spring's pattern, or else the servlet's `mapping`. Spring's dispatcher is usually mapped
/// to `/`. That is left out, since it would read as the route of the home page.
pub fn pattern(
    heap: &Heap<'_>,
    attributes: Option<u64>,
    mapping: impl FnOnce() -> Option<String>,
) -> Option<String> {
    let of_spring = attributes.and_then(|it| spring_pattern(heap, it));
    of_spring.or_else(|| mapping().filter(|it| it != "/"))
}
