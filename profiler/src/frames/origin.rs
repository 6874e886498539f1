//! Whose code a Java method is: the runtime's, a library's or the application's.
//!
//! Only names can tell, since they are all that most files have. A library that is not listed
//! counts as the application, which shows more than it should, and hides nothing.

use std::sync::LazyLock;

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
/// Programs that come with the JDK.
const TOOLS: &str = "com.sun.tools.";
const LIBRARIES: &str = "akka. ch.qos.logback. com.fasterxml. com.google.common. com.google.gson. \
    com.google.inject. com.google.protobuf. com.mongodb. com.mysql. com.zaxxer. io.grpc. io.lettuce. \
    io.micrometer. io.micronaut. io.netty. io.opentelemetry. io.quarkus. io.reactivex. io.undertow. \
    io.vertx. jakarta. kotlinx. net.bytebuddy. okhttp3. okio. oracle.jdbc. org.apache.catalina. \
    org.apache.commons. org.apache.coyote. org.apache.hc. org.apache.http. org.apache.juli. org.apache.kafka.clients. \
    org.apache.kafka.common. org.apache.log4j. org.apache.logging. org.apache.pekko. \
    org.apache.tomcat. org.eclipse.jetty. org.glassfish. org.hibernate. org.jboss. org.mariadb. \
    org.postgresql. org.slf4j. org.springframework. reactor. redis.clients. software.amazon. tools.jackson.";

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

fn is_in(name: &str, package: &str) -> bool {
    name.len() > package.len() && with_dots(name).zip(package.bytes()).all(|(a, b)| a == b)
}

/// The package of the library that a method is in, with a dot at its end.
pub fn library_of(name: &str) -> Option<&'static str> {
    let before = PACKAGES_OF_LIBRARIES.partition_point(|it| it.bytes().le(with_dots(name)));
    PACKAGES_OF_LIBRARIES[..before].last().copied().filter(|package| is_in(name, package))
}

pub fn origin(name: &str) -> Origin {
    let is_runtime = RUNTIMES.iter().any(|package| is_in(name, package)) && !is_in(name, TOOLS);
    // A lambda's own class only passes the call on.
    if is_runtime || name.contains("$$Lambda") {
        Origin::Runtime
    } else if library_of(name).is_some() {
        Origin::Library
    } else {
        Origin::Application
    }
}

/// Whether this Java method is the application's.
pub fn is_own(name: &str) -> bool {
    origin(name) == Origin::Application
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
