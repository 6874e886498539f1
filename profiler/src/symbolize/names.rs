//! How Java functions are spelled in a profile.

use crate::{hotspot::JavaMethod, profile::Function};

/// Generators that end a class's name with a counter.
const COUNTED: [&str; 4] = [
    "$Proxy",
    "GeneratedMethodAccessor",
    "GeneratedConstructorAccessor",
    "GeneratedSerializationConstructorAccessor",
];
/// Generators that follow their mark with a counter, a hash or random letters.
const MARKED: [&str; 9] = [
    "$$Lambda",
    "$$EnhancerBySpringCGLIB",
    "$$FastClassBySpringCGLIB",
    "$$EnhancerByCGLIB",
    "$$FastClassByCGLIB",
    "$$EnhancerByGuice",
    "$HibernateProxy",
    "$MockitoMock",
    "$ByteBuddy",
];

pub fn function(method: &JavaMethod) -> Function {
    let package = method.class.rsplit_once('/').map(|(package, _)| package);
    Function {
        name: format!("{}.{}", stable_class_name(&method.class).replace('/', "."), method.name),
        // With its folders, tools find the file from the root of a source tree.
        file: match (package, &method.source_file) {
            (Some(package), Some(file)) => format!("{package}/{file}"),
            (_, file) => file.clone().unwrap_or_default(),
        },
    }
}

pub fn verbatim(method: &JavaMethod) -> Function {
    Function { name: method.full_name(), file: method.source_file.clone().unwrap_or_default() }
}

/// As in Java source: `[[Ljava/lang/String;` is `java.lang.String[][]`.
pub fn class(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let dimensions = name.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        _ => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
    };
    stable_class_name(element).replace('/', ".") + &"[]".repeat(dimensions)
}

/// Removes what differs between runs from the name of a generated class.
fn stable_class_name(class: &str) -> String {
    let is_address =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let class = class
        .rsplit_once("+0x")
        .filter(|(_, rest)| is_address(rest))
        .map_or(class, |(name, _)| name);
    let through_mark = |mark: &&str| Some(&class[..class.find(&format!("{mark}$"))? + mark.len()]);
    if let Some(name) = MARKED.iter().filter_map(through_mark).min_by_key(|name| name.len()) {
        return name.to_owned();
    }
    let uncounted = class.trim_end_matches(|it: char| it.is_ascii_digit());
    let (package, simple) = uncounted.rsplit_once('/').unwrap_or(("", uncounted));
    match package.strip_prefix("jdk/proxy") {
        _ if !COUNTED.contains(&simple) => class.to_owned(),
        // The modules that hold proxies are counted too.
        Some(number) if number.parse::<u32>().is_ok() => format!("jdk/proxy/{simple}"),
        _ => uncounted.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::{class, stable_class_name};

    #[test]
    fn classes_read_as_in_source() {
        assert_eq!(
            ["[B", "[[LLink;", "B", "a/B$$Lambda$7", "[Ljava/lang/String;"].map(class),
            ["byte[]", "Link[][]", "B", "a.B$$Lambda", "java.lang.String[]"]
        );
    }

    #[test]
    fn generated_classes_lose_their_counters() {
        for (generated, stable) in [
            ("a/B$$Lambda$14", "a/B$$Lambda"),
            ("a/B$$Lambda$14+0x0000000800c01000", "a/B$$Lambda"),
            ("a/B$$Lambda+0x00007f0000001000", "a/B$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x00007f0000001000", "java/lang/invoke/LambdaForm$MH"),
            ("jdk/proxy2/$Proxy12", "jdk/proxy/$Proxy"),
            ("com/sun/proxy/$Proxy0", "com/sun/proxy/$Proxy"),
            ("sun/reflect/GeneratedMethodAccessor7", "sun/reflect/GeneratedMethodAccessor"),
            ("a/B$$EnhancerBySpringCGLIB$$1a2b3c", "a/B$$EnhancerBySpringCGLIB"),
        ] {
            assert_eq!(stable_class_name(generated), stable);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in ["a/B$1", "a/Sha256", "a/My$Proxy2", "a/B$$LambdaUtil", "a/B+0xyz", "a/Größe2"]
        {
            assert_eq!(stable_class_name(name), name);
        }
    }
}
