//! Names a JVM's service. Nothing else leaves its command line or environment: they hold passwords.

use super::label_value;
use crate::process::program;

const UNKNOWN: &str = "unknown_service";

pub fn service_name(arguments: &[String], environment: &[String]) -> String {
    let variable =
        |name: &str| environment.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    let from_variables = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"].into_iter().filter_map(variable);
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
        program(arguments).map(without_ending),
    ];
    names.into_iter().flatten().find_map(label_value).unwrap_or_else(|| UNKNOWN.into())
}

fn without_ending(program: &str) -> &str {
    let stem = |ending| program.strip_suffix(ending);
    [".jar", ".war", ".java"].into_iter().find_map(stem).unwrap_or(program)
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
        let both = "JDK_JAVA_OPTIONS=-Dspring.application.name=a;JAVA_TOOL_OPTIONS=-Dspring.application.name=b";
        assert_eq!(name("java Main", both), "a");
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
