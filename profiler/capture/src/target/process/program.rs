//! Finds which Java program a command line runs. Nothing else is taken from a command line, since
//! it can hold passwords.

use std::path::Path;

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

/// Returns the jar, the source file or the main class. For a launcher other than `java`, any
/// argument could be a secret, so this returns the launcher's name.
pub fn program(arguments: &[String]) -> Option<&str> {
    let file = |path| Path::new::<str>(path).file_name()?.to_str();
    let mut arguments = arguments.iter().map(String::as_str);
    let launcher = file(arguments.next()?)?;
    if launcher != "java" {
        return Some(launcher);
    }
    while let Some(argument) = arguments.next() {
        match argument {
            "-jar" => return file(arguments.find(|it| !it.starts_with('-'))?),
            "-m" | "--module" => return arguments.next()?.rsplit('/').next(),
            _ if argument.starts_with("--module=") => return argument.rsplit(['/', '=']).next(),
            // An argument file may name the program, and then the arguments that follow are the
            // program's own.
            _ if argument.starts_with('@') => return jar_among(arguments).and_then(file),
            _ if OPTIONS_WITH_A_VALUE.contains(&argument) => _ = arguments.next(),
            _ if argument.starts_with('-') => {}
            _ if argument.ends_with(".java") => return file(argument),
            main_class => return Some(main_class),
        }
    }
    None
}

fn jar_among<'a>(arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    arguments.skip_while(|it| *it != "-jar").nth(1).filter(|it| it.ends_with(".jar"))
}
