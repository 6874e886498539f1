//! Names a JVM's service. Nothing else leaves its command line or environment: they hold passwords.

use std::path::Path;

use super::label_value;

const UNKNOWN: &str = "unknown_service";
/// The launcher's options whose value is the next argument.
const OPTIONS_WITH_A_VALUE: [&str; 16] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--add-exports",
    "--add-opens",
    "--add-reads",
    "--limit-modules",
    "--patch-module",
    "--enable-native-access",
    "--source",
    "-d",
    "--describe-module",
];

pub fn service_name(arguments: &[String], environment: &[String]) -> String {
    let variable =
        |name: &str| environment.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    let from_variables = ["JDK_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS"].into_iter().filter_map(variable);
    // Of two settings the later wins, and the command line comes last.
    let options =
        from_variables.flat_map(str::split_whitespace).chain(arguments.iter().map(String::as_str));
    let option =
        |prefix: &str| options.clone().filter_map(|it| it.strip_prefix(prefix)).next_back();
    let names = [
        variable("OTEL_SERVICE_NAME"),
        option("--spring.application.name="),
        option("-Dspring.application.name="),
        variable("SPRING_APPLICATION_NAME"),
        program(arguments),
    ];
    names.into_iter().flatten().find_map(label_value).unwrap_or_else(|| UNKNOWN.into())
}

/// The jar or main class. With another launcher than `java`, any argument could be a secret.
fn program(arguments: &[String]) -> Option<&str> {
    let stem = |path| Path::new::<str>(path).file_stem()?.to_str();
    let mut arguments = arguments.iter().map(String::as_str);
    let launcher = Path::new(arguments.next()?).file_name()?.to_str()?;
    if launcher != "java" {
        return Some(launcher);
    }
    while let Some(argument) = arguments.next() {
        match argument {
            "-jar" => return stem(arguments.find(|it| !it.starts_with('-'))?),
            "-m" | "--module" => return arguments.next()?.rsplit('/').next(),
            _ if argument.starts_with("--module=") => return argument.rsplit(['/', '=']).next(),
            // The file may name the program, and then what follows is the program's own.
            _ if argument.starts_with('@') => return jar_among(arguments).and_then(stem),
            _ if OPTIONS_WITH_A_VALUE.contains(&argument) => _ = arguments.next(),
            _ if argument.starts_with('-') => {}
            _ if argument.ends_with(".java") => return stem(argument),
            main_class => return Some(main_class),
        }
    }
    None
}

fn jar_among<'a>(arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    arguments.skip_while(|it| *it != "-jar").nth(1).filter(|it| it.ends_with(".jar"))
}

#[cfg(test)]
mod tests {
    fn name(arguments: &str, environment: &str) -> String {
        let list =
            |text: &str, separator| text.split(separator).map(String::from).collect::<Vec<_>>();
        super::service_name(&list(arguments, ' '), &list(environment, ';'))
    }

    #[test]
    fn the_most_deliberate_name_wins() {
        let spring = "java -Dspring.application.name=orders -jar /opt/app-1.2.jar";
        assert_eq!(name(spring, "OTEL_SERVICE_NAME=checkout"), "checkout");
        assert_eq!(name(spring, "OTEL_SERVICE_NAME= ;SPRING_APPLICATION_NAME=other"), "orders");
        assert_eq!(
            name("java -jar a.jar", "JAVA_TOOL_OPTIONS=-Xmx1g -Dspring.application.name=cart"),
            "cart"
        );
    }

    #[test]
    fn otherwise_the_program_names_it() {
        assert_eq!(name("/usr/bin/java -Xmx1g -jar /opt/app-1.2.jar x", ""), "app-1.2");
        assert_eq!(name("java -cp lib/* --add-opens a/b=c com.shop.Main x", ""), "com.shop.Main");
        assert_eq!(name("java -p mods -m shop/com.shop.Main", ""), "com.shop.Main");
        assert_eq!(name("java @options -jar app.jar", ""), "app");
    }

    #[test]
    fn no_other_argument_is_taken_for_a_name() {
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
