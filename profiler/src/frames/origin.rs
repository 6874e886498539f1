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

static PACKAGES_OF_LIBRARIES: LazyLock<Vec<&str>> =
    LazyLock::new(|| LIBRARIES.split_ascii_whitespace().collect());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Runtime,
    Library,
    Application,
}

/// Other tools put slashes between packages.
fn is_in(name: &str, package: &str) -> bool {
    let is_same = |(found, wanted): (u8, u8)| found == wanted || (found, wanted) == (b'/', b'.');
    name.len() > package.len() && name.bytes().zip(package.bytes()).all(is_same)
}

/// The package of the library that a method is in, with a dot at its end.
pub fn library_of(name: &str) -> Option<&'static str> {
    PACKAGES_OF_LIBRARIES.iter().copied().find(|package| is_in(name, package))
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
