//! What a Java method's name alone tells of whose code it is.
//!
//! A library that is not listed counts as the application here. Where there is a recording,
//! [`crate::application`] tells the two apart.

use std::sync::LazyLock;

/// Stands for the classes that are in no package.
pub const DEFAULT_PACKAGE: &str = "<default>";
const RUNTIMES: [&str; 10] = [
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "com.sun.",
    "kotlin.",
    "scala.",
    "groovy.",
    "org.codehaus.groovy.",
    "clojure.",
];
/// Applications that lie within the packages of a runtime or a library.
const PROGRAMS: [&str; 2] = ["com.sun.tools.", "org.springframework.samples."];
/// A package that begins so, or with two letters, has a reversed domain name.
const TOP_LEVEL_DOMAINS: [&str; 9] =
    ["biz", "cloud", "com", "dev", "edu", "gov", "info", "net", "org"];
/// Second parts of a domain name that many unrelated projects share.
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
const LIBRARIES: &str = "akka. ch.qos.logback. com.fasterxml. com.google.common. com.google.gson. \
    com.google.inject. com.google.protobuf. com.ibm.ws. com.mongodb. com.mysql. com.zaxxer. \
    io.agroal. io.dropwizard. io.grpc. io.helidon. io.javalin. io.ktor. io.lettuce. \
    io.micrometer. io.micronaut. io.netty. io.opentelemetry. io.quarkus. io.reactivex. \
    io.smallrye. io.undertow. io.vertx. jakarta. kotlinx. net.bytebuddy. okhttp3. okio. \
    oracle.jdbc. org.apache.camel. org.apache.catalina. org.apache.commons. org.apache.coyote. \
    org.apache.cxf. org.apache.felix. org.apache.hc. org.apache.http. org.apache.jasper. \
    org.apache.juli. org.apache.kafka.clients. org.apache.kafka.common. org.apache.karaf. \
    org.apache.log4j. org.apache.logging. org.apache.pekko. org.apache.tomcat. \
    org.eclipse.jetty. org.eclipse.osgi. org.glassfish. org.hibernate. org.jboss. org.mariadb. \
    org.postgresql. org.slf4j. org.springframework. org.wildfly. org.xnio. play. reactor. \
    redis.clients. software.amazon. tools.jackson. weblogic.";

/// In order, and none within another.
static PACKAGES_OF_LIBRARIES: LazyLock<Vec<&str>> =
    LazyLock::new(|| LIBRARIES.split_ascii_whitespace().collect());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Runtime,
    Library,
    Application,
}

/// Other tools put slashes between packages.
fn with_dots(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| if byte == b'/' { b'.' } else { byte })
}

/// Whether the name begins with `package`, and goes on.
pub fn is_in(name: &str, package: &str) -> bool {
    name.len() > package.len() && with_dots(name).zip(package.bytes()).all(|(a, b)| a == b)
}

/// The package of the library that a method is in, with a dot at its end.
pub fn library_of(name: &str) -> Option<&'static str> {
    let before = PACKAGES_OF_LIBRARIES.partition_point(|it| it.bytes().le(with_dots(name)));
    PACKAGES_OF_LIBRARIES[..before]
        .last()
        .copied()
        .filter(|package| is_in(name, package) && program_of(name).is_none())
}

fn program_of(name: &str) -> Option<&'static str> {
    PROGRAMS.into_iter().find(|package| is_in(name, package))
}

fn runtime_of(name: &str) -> Option<&'static str> {
    RUNTIMES.into_iter().find(|package| is_in(name, package) && program_of(name).is_none())
}

/// The listed package of a runtime or a library that a method is in, or else nothing.
pub fn known_prefix(name: &str) -> &'static str {
    runtime_of(name).or_else(|| library_of(name)).unwrap_or_default()
}

/// A lambda's own class only passes the call on.
pub fn is_lambda_class(name: &str) -> bool {
    name.contains("$$Lambda")
}

/// The package that holds all the code of whoever wrote this method: `com.acme` for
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

/// Whether no library can have this [`owner`].
pub fn is_always_application(owner: &str) -> bool {
    owner == DEFAULT_PACKAGE
        || PROGRAMS.iter().any(|program| program.trim_end_matches('.') == owner)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_library_is_found_with_dots_or_slashes() {
        for package in PACKAGES_OF_LIBRARIES.iter().copied() {
            for name in [format!("{package}A.run"), format!("{}z/Z.run", package.replace('.', "/"))]
            {
                assert_eq!(library_of(&name), Some(package));
            }
            assert_eq!(library_of(&format!("{}s.A.run", package.trim_end_matches('.'))), None);
        }
    }
}
