//! Names a JVM's service as OpenTelemetry would, so that its profiles are found beside its traces.
//! Nothing else from the JVM's options or environment is logged or sent, since they hold passwords.

mod jar;
mod spring;

use std::path::Path;

use jprof_capture::{
    hotspot::Attached,
    target::process::{Process, program},
};
use jprof_model::libraries::calls::is_launcher;
use percent_encoding::percent_decode_str;

use self::jar::Jar;
use super::{Labels, label_value};

const MAX_AGENTS: usize = 8;
const UNKNOWN: &str = "unknown_service";
/// Names that countless programs give to their jar, their main class or their folder.
const GENERIC_NAMES: &str = "app application bin build current deployments dist home lib libs local \
    main opt quarkus-app quarkus-run root run runner server service srv start target usr var";

#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    /// Whether the JVM's traces have this name, so that it wins over a name from a pod's labels.
    pub is_name_of_traces: bool,
    /// Labels for a service that is named after its jar. They keep it apart from other services
    /// whose jars have the same name.
    pub labels: Labels,
}

impl Service {
    pub fn of(process: &Process, attached: &Attached) -> Self {
        let arguments = process.arguments();
        let options = attached.options().map_or_else(|| arguments.clone(), Vec::from_iter);
        let launch = Launch { arguments, options, environment: process.environment() };
        launch.service(|path| Jar::of(process, path))
    }
}

/// Returns the class that a program's jar starts, or `None` for a program that runs no jar.
pub fn main_class_of_jar(process: &Process) -> Option<String> {
    let launch =
        Launch { arguments: process.arguments(), options: Vec::new(), environment: Vec::new() };
    Jar::of(process, launch.jar()?).main_class
}

/// What a JVM was started with.
struct Launch {
    arguments: Vec<String>,
    /// The JVM's own list of its options, in its order. It includes those from `JAVA_TOOL_OPTIONS`
    /// and similar variables.
    options: Vec<String>,
    environment: Vec<String>,
}

impl Launch {
    fn service(&self, read_jar: impl Fn(&Path) -> Jar) -> Service {
        let named =
            |name, is_name_of_traces| Service { name, is_name_of_traces, labels: Labels::new() };
        if let Some(name) = self.opentelemetry_name() {
            return named(name, true);
        }
        // OpenTelemetry's Java agent tries Spring's name, the manifest's title and the jar's name.
        let is_traced = self.has_tracing_agent(&read_jar);
        if let Some(name) = self.spring_name() {
            return named(name, is_traced);
        }
        let Some(path) = self.jar() else {
            let program = program(&self.arguments).map(|it| it.trim_end_matches(".java"));
            return named(program.and_then(label_value).unwrap_or(UNKNOWN.into()), false);
        };
        let jar = read_jar(path);
        if let Some(name) = jar.spring_name.as_deref().and_then(label_value) {
            return named(name, is_traced);
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let title = jar.title.as_deref().filter(|_| is_traced);
        let own =
            title.into_iter().chain([&*stem]).filter(|it| !is_generic(it)).find_map(label_value);
        let labels = [("jar", jar.path.to_str()), ("main_class", jar.main_class.as_deref())];
        let label = |(name, text): (&str, Option<&str>)| Some((name.into(), label_value(text?)?));
        Service {
            is_name_of_traces: is_traced && own.is_some(),
            name: own
                .or_else(|| label_value(&distinctive_name(&jar, &stem)))
                .unwrap_or(UNKNOWN.into()),
            labels: labels.into_iter().filter_map(label).collect(),
        }
    }

    /// Returns `otel.service.name`, or else the `service.name` in `otel.resource.attributes`. That
    /// order holds whichever of them is a system property and whichever is a variable.
    fn opentelemetry_name(&self) -> Option<String> {
        let from_attributes = || {
            let pairs = self.setting("otel.resource.attributes")?.split(',');
            let mut pairs = pairs.filter_map(|pair| pair.split_once('='));
            let (_, name) = pairs.rfind(|(key, _)| key.trim() == "service.name")?;
            label_value(&percent_decode_str(name).decode_utf8_lossy())
        };
        self.setting("otel.service.name").and_then(label_value).or_else(from_attributes)
    }

    fn spring_name(&self) -> Option<String> {
        let value = |it| str::strip_prefix(it, "--")?.strip_prefix(spring::NAME)?.strip_prefix('=');
        let argument = self.arguments.iter().map(String::as_str).filter_map(value).next_back();
        argument.into_iter().chain(self.setting(spring::NAME)).find_map(label_value)
    }

    /// Returns a system property, or else the variable that is named after it. A blank value counts as unset.
    fn setting(&self, property: &str) -> Option<&str> {
        let option = format!("-D{property}=");
        let variable = property.to_uppercase().replace('.', "_") + "=";
        let property = self.options.iter().rev().find_map(|it| it.strip_prefix(&option));
        let variable = self.environment.iter().find_map(|it| it.strip_prefix(&variable));
        [property, variable].into_iter().flatten().find(|it| !it.trim().is_empty())
    }

    /// Returns whether the JVM runs OpenTelemetry's Java agent. That agent's jar can have any name,
    /// so this goes by its class, whose package vendors' builds keep.
    fn has_tracing_agent(&self, read_jar: impl Fn(&Path) -> Jar) -> bool {
        let agents = self.options.iter().filter_map(|it| it.strip_prefix("-javaagent:"));
        let paths = agents.filter_map(|agent| agent.split('=').next()).take(MAX_AGENTS);
        let mut classes = paths.filter_map(|path| read_jar(Path::new(path)).agent_class);
        classes.any(|class| class.contains("opentelemetry"))
    }

    /// Returns the path after `-jar`.
    fn jar(&self) -> Option<&Path> {
        let name = program(&self.arguments)?;
        let mut rest = self.arguments.iter().skip_while(|it| *it != "-jar").map(Path::new);
        rest.find(|path| path.file_name().is_some_and(|it| it == name))
    }
}

fn is_generic(name: &str) -> bool {
    GENERIC_NAMES.split(' ').any(|generic| generic.eq_ignore_ascii_case(name))
}

/// Returns a name for a program whose jar is called something like `app.jar`.
fn distinctive_name(jar: &Jar, stem: &str) -> String {
    let is_own = |class: &&str| !is_launcher(class);
    let main_class = jar.main_class.as_deref().filter(is_own);
    let mut folders = jar.path.ancestors().skip(1).filter_map(|it| it.file_name()?.to_str());
    let described = main_class.into_iter().chain(jar.title.as_deref()).find(|it| !is_generic(it));
    described.map(String::from).unwrap_or_else(|| match folders.find(|it| !is_generic(it)) {
        Some(folder) => format!("{folder}-{stem}"),
        None => stem.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGENT: &str = "-javaagent:/agent.jar=options";

    /// Names a service, taking the arguments before the program as the JVM's options.
    fn service(arguments: &str, environment: &str, jar: Jar) -> Service {
        let arguments = Vec::from_iter(arguments.split_whitespace().map(String::from));
        let options = arguments[1..].iter().take_while(|it| it.starts_with('-')).cloned().collect();
        let environment = environment.split(';').map(String::from).collect();
        Launch { arguments, options, environment }.service(|path| {
            let agent_class = (path == "/agent.jar").then(|| "io.opentelemetry.Agent".into());
            Jar { path: path.into(), agent_class, ..jar.clone() }
        })
    }

    fn name(arguments: &str, environment: &str) -> String {
        service(arguments, environment, Jar::default()).name
    }

    fn jar(main_class: &str, title: Option<&str>) -> Jar {
        Jar {
            main_class: Some(main_class.into()),
            title: title.map(String::from),
            ..Jar::default()
        }
    }

    #[test]
    fn opentelemetrys_settings_are_tried_in_the_order_that_it_uses() {
        let property = "-Dotel.service.name=a";
        let attributes = "-Dotel.resource.attributes=x=y,service.name=c";
        let variables = "OTEL_SERVICE_NAME=b;OTEL_RESOURCE_ATTRIBUTES=x=y, service.name = d%2C+e";
        let last = variables.split_once(';').unwrap().1;
        for (options, environment, expected) in [
            (&*format!("{property} {attributes}"), variables, "a"),
            (&format!("{property} -Dotel.service.name=later"), variables, "later"),
            (attributes, variables, "b"),
            ("-Dotel.service.name=", variables, "b"),
            (attributes, last, "c"),
            ("-Dspring.application.name=f", last, "d,+e"),
            // The property takes the place of the whole variable.
            ("-Dotel.resource.attributes=x=y", last, "Shop"),
        ] {
            assert_eq!(name(&format!("java {options} Shop"), environment), expected, "{options}");
        }
        assert_eq!(name("java Shop -Dotel.service.name=argument", ""), "Shop");
    }

    #[test]
    fn without_opentelemetrys_settings_springs_name_is_used() {
        let spring = "java -Dspring.application.name=orders -jar /opt/app-1.2.jar";
        assert_eq!(name(spring, "OTEL_SERVICE_NAME= ;SPRING_APPLICATION_NAME=other"), "orders");
        assert_eq!(name(&format!("{spring} --spring.application.name=cart"), ""), "cart");
        let packaged = || Jar { spring_name: Some("packaged".into()), ..jar("a.B", Some("title")) };
        assert_eq!(service("java -jar a.jar", "", packaged()).name, "packaged");
        assert_eq!(service("java -jar a.jar", "SPRING_APPLICATION_NAME=b", packaged()).name, "b");
    }

    #[test]
    fn without_any_setting_the_jar_or_the_main_class_names_the_service() {
        assert_eq!(name("/usr/bin/java -Xmx1g -jar /opt/shop-1.2.jar x", ""), "shop-1.2");
        assert_eq!(name("java -cp lib/* --add-opens a/b=c com.shop.Main x", ""), "com.shop.Main");
        assert_eq!(name("java -p mods -m shop/com.shop.Main", ""), "com.shop.Main");
        assert_eq!(name("java @options -jar shop.jar", ""), "shop");
        assert_eq!(name("java Shop.java", ""), "Shop");
    }

    #[test]
    fn only_a_name_that_traces_have_wins_over_a_pods_labels() {
        let found = |options: &str, jar_name: &str| {
            let line = format!("java {options} -jar {jar_name}");
            let title = Some("Title").filter(|_| jar_name != "app.jar");
            let Service { name, is_name_of_traces, .. } = service(&line, "", jar("a.B", title));
            format!("{name} {is_name_of_traces}")
        };
        assert_eq!(found("", "shop.jar"), "shop false");
        assert_eq!(found(AGENT, "shop.jar"), "Title true");
        assert_eq!(found(AGENT, "app.jar"), "a.B false");
        assert_eq!(found("-Dspring.application.name=a", "shop.jar"), "a false");
        assert_eq!(found("-Dotel.service.name=a", "shop.jar"), "a true");
    }

    #[test]
    fn programs_whose_jars_have_a_generic_name_get_distinctive_names() {
        let quarkus = "io.quarkus.bootstrap.runner.QuarkusEntryPoint";
        for (path, jar, expected) in [
            ("/app.jar", jar("com.shop.Main", Some("app")), "com.shop.Main"),
            ("/deployments/quarkus-run.jar", jar(quarkus, Some("orders")), "orders"),
            ("/opt/billing/lib/app.jar", jar("Main", None), "billing-app"),
            ("/app/app.jar", Jar::default(), "app"),
        ] {
            assert_eq!(service(&format!("java -jar {path}"), "", jar).name, expected);
        }
        let labels = service("java -jar /a/shop.jar", "", jar("a.B", None)).labels;
        assert_eq!([&labels["jar"], &labels["main_class"]], ["/a/shop.jar", "a.B"]);
    }

    #[test]
    fn an_argument_that_may_be_a_secret_is_never_taken_for_the_name() {
        assert_eq!(name("java @options hunter2", ""), "unknown_service");
        assert_eq!(name("/opt/server --password hunter2", ""), "server");
        assert_eq!(name("java -Dpassword=hunter2", "SECRET=hunter2"), "unknown_service");
    }

    #[test]
    fn a_name_fits_in_a_label() {
        assert_eq!(name("java", "OTEL_SERVICE_NAME=a\nb"), "a_b");
        assert_eq!(name("java", &format!("OTEL_SERVICE_NAME={}", "€".repeat(999))).len(), 2046);
    }
}
