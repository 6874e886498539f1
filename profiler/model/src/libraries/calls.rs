//! Tells from the name of a method or a class whether it calls the application or a driver.

use super::{INDEX, origin::is_in};

/// Whether this main class is a framework's, and only starts the application.
pub fn is_launcher(class: &str) -> bool {
    INDEX.launchers.iter().any(|package| class.starts_with(package))
}

/// Whether a framework calls the application's handlers through this method.
pub fn is_dispatcher(method: &str) -> bool {
    INDEX.dispatchers.iter().any(|name| name.split('.').eq(method.split(['.', '/'])))
}

/// Whether this method is a servlet filter or the like. Anyone can have written it, and the
/// application's handler comes only after the last one.
pub fn is_filter(method: &str) -> bool {
    INDEX.filters.iter().any(|end| method.ends_with(end))
}

/// Whether the code under this method is a driver or a plug-in, even on a stack that has no method
/// of the application.
pub fn calls_drivers(method: &str) -> bool {
    INDEX.driver_callers.iter().any(|package| is_in(method, package))
}
