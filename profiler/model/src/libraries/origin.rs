//! Tells from a Java method's name alone whose code it is.
//!
//! A library that is not listed counts as the application here. Where there is a recording,
//! [`crate::application`] tells the two apart.

use super::INDEX;

/// This name stands for the package of the classes that are in no package.
pub const DEFAULT_PACKAGE: &str = "<default>";
/// A package that begins with one of these, or with a two-letter country code, is named after a
/// reversed domain name.
const TOP_LEVEL_DOMAINS: [&str; 9] =
    ["biz", "cloud", "com", "dev", "edu", "gov", "info", "net", "org"];
/// Many unrelated projects share these second parts of a domain name, so the third names the owner.
const SHARED_DOMAINS: [&str; 12] = [
    "ac",
    "apache",
    "co",
    "codehaus",
    "com",
    "eclipse",
    "github",
    "gitlab",
    "gov",
    "net",
    "org",
    "sourceforge",
];

/// Whose code a method is. A greater origin says more about what a stack is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Runtime,
    Library,
    Application,
}

/// Returns the bytes of a name with dots for slashes, which other tools put between packages.
fn with_dots(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| if byte == b'/' { b'.' } else { byte })
}

/// Whether the name begins with `package`, and is longer.
pub fn is_in(name: &str, package: &str) -> bool {
    name.len() > package.len() && with_dots(name).zip(package.bytes()).all(|(a, b)| a == b)
}

/// Returns the package of the known library that a method is in, with a dot at its end.
pub fn library_of(name: &str) -> Option<&'static str> {
    // No package lies within another, so only the last one that sorts before the name can hold it.
    let packages = &INDEX.library_packages;
    let before = packages.partition_point(|it| it.bytes().le(with_dots(name)));
    packages[..before]
        .last()
        .copied()
        .filter(|package| is_in(name, package) && program_of(name).is_none())
}

fn program_of(name: &str) -> Option<&'static str> {
    INDEX.programs.iter().copied().find(|package| is_in(name, package))
}

fn runtime_of(name: &str) -> Option<&'static str> {
    let mut packages = INDEX.runtime_packages.iter().copied();
    packages.find(|package| is_in(name, package) && program_of(name).is_none())
}

/// Returns the package of the known runtime or library that a method is in, or an empty string.
pub fn known_prefix(name: &str) -> &'static str {
    runtime_of(name).or_else(|| library_of(name)).unwrap_or_default()
}

/// Whether the method is in a class that the JVM generated for a lambda. Such a method only passes
/// the call on, so it counts as the runtime's.
pub fn is_lambda_class(name: &str) -> bool {
    name.contains("$$Lambda")
}

/// Returns the package that holds all the code of whoever wrote this method: `com.acme` for
/// `com.acme.shop.Cart.load`, and `shop` for `shop.web.Cart.load`.
pub fn owner(method: &str) -> String {
    if let Some(program) = program_of(method) {
        return program.trim_end_matches('.').into();
    }
    let parts = Vec::from_iter(method.split(['.', '/']));
    let package = &parts[..parts.len().saturating_sub(2)];
    let is_domain = |part: &str| part.len() == 2 || TOP_LEVEL_DOMAINS.contains(&part);
    let length = match package {
        [] => return DEFAULT_PACKAGE.into(),
        [first, second, _, ..] if is_domain(first) && SHARED_DOMAINS.contains(second) => 3,
        [first, _, ..] if is_domain(first) => 2,
        _ => 1,
    };
    package[..length].join(".")
}

/// Whether this [`owner`] must be an application, because no library can have it.
pub fn is_always_application(owner: &str) -> bool {
    owner == DEFAULT_PACKAGE
        || INDEX.programs.iter().any(|program| program.trim_end_matches('.') == owner)
}

pub fn origin(name: &str) -> Origin {
    if runtime_of(name).is_some() || is_lambda_class(name) {
        Origin::Runtime
    } else if library_of(name).is_some() {
        Origin::Library
    } else {
        Origin::Application
    }
}
