//! How Java classes, methods and threads are spelled in a profile.

/// The simple names of generated classes that end in a counter.
const NUMBERED_CLASSES: [&str; 4] = [
    "$Proxy",
    "GeneratedMethodAccessor",
    "GeneratedConstructorAccessor",
    "GeneratedSerializationConstructorAccessor",
];
/// Marks in the names of generated classes, which are followed by a counter, a hash or random
/// letters.
const GENERATOR_MARKS: [&str; 9] = [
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

/// Returns a method's name in a profile. `class` is spelled as in the JVM: `java/util/HashMap`.
pub fn method(class: &str, name: &str) -> String {
    format!("{}.{name}", stable_class_name(class).replace('/', "."))
}

/// Removes the address or number that other tools put after a hidden class, as if the class were a
/// package.
pub fn without_hidden_suffix(mut class: &str) -> &str {
    let is_number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => text.bytes().all(|byte| byte.is_ascii_digit()),
    };
    while let Some((name, _)) = class.rsplit_once(['/', '.']).filter(|it| is_number(it.1)) {
        class = name;
    }
    class
}

/// Converts another tool's spelling of a Java method to jprof's.
pub fn respelled(method_name: &str) -> String {
    let Some((class, name)) = method_name.rsplit_once('.') else { return method_name.into() };
    // async-profiler can add the kind of frame, and Pyroscope marks what it has removed.
    let name = name.split_once("_[").map_or(name, |(name, _)| name);
    let class = without_hidden_suffix(class).replace('.', "/").replace("$$Lambda_", "$$Lambda");
    method(&class, name)
}

/// Returns the name that the numbered threads of a pool share: `exec-7` is in `exec-*`.
pub fn pool(thread: &str) -> String {
    let end = thread.trim_end_matches(|it: char| !it.is_ascii_digit()).len();
    let start = thread[..end].trim_end_matches(|it: char| it.is_ascii_digit()).len();
    let (before, after) = (&thread[..start], &thread[end..]);
    // The digits in `C2 CompilerThread` or `G1 Service` are part of a word, and do not number the
    // thread.
    let is_in_a_word = before.ends_with(char::is_alphabetic) && after.contains(char::is_alphabetic);
    if start == end || is_in_a_word { thread.into() } else { format!("{before}*{after}") }
}

/// Whether a class, spelled as in Java source, belongs to a `java.util.concurrent` lock. Any other
/// class of a lock is that of a monitor.
pub fn is_concurrent_lock(class: &str) -> bool {
    class_in_jvm(class).as_bytes().first_chunk().is_some_and(jprof_common::lock::is_lock_class)
}

const PRIMITIVES: [(&str, &str); 8] = [
    ("B", "byte"),
    ("C", "char"),
    ("D", "double"),
    ("F", "float"),
    ("I", "int"),
    ("J", "long"),
    ("S", "short"),
    ("Z", "boolean"),
];

/// Spells a class as the JVM does. This is the reverse of [`class`].
pub fn class_in_jvm(name: &str) -> String {
    let element = name.trim_end_matches("[]");
    let (brackets, path) =
        ("[".repeat((name.len() - element.len()) / 2), element.replace('.', "/"));
    match PRIMITIVES.iter().find(|it| it.1 == element) {
        _ if brackets.is_empty() => path,
        Some((letter, _)) => brackets + letter,
        None => format!("{brackets}L{path};"),
    }
}

/// Spells a class as in Java source: `[[Ljava/lang/String;` becomes `java.lang.String[][]`.
pub fn class(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let dimensions = name.len() - element.len();
    let element = match PRIMITIVES.iter().find(|it| it.0 == element) {
        _ if dimensions == 0 => element,
        Some((_, primitive)) => primitive,
        None => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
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
    let through_mark = |(start, _): (usize, &str)| {
        let rest = GENERATOR_MARKS.iter().find_map(|mark| class[start..].strip_prefix(mark))?;
        rest.starts_with('$').then(|| &class[..class.len() - rest.len()])
    };
    if let Some(name) = class.match_indices('$').find_map(through_mark) {
        return name.to_owned();
    }
    let uncounted = class.trim_end_matches(|it: char| it.is_ascii_digit());
    let (package, simple) = uncounted.rsplit_once('/').unwrap_or(("", uncounted));
    match package.strip_prefix("jdk/proxy") {
        _ if !NUMBERED_CLASSES.contains(&simple) => class.to_owned(),
        // The modules that hold proxy classes are numbered too.
        Some(number) if number.parse::<u32>().is_ok() => format!("jdk/proxy/{simple}"),
        _ => uncounted.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_go_back_to_the_jvms_spelling() {
        for name in ["[B", "[[LLink;", "B", "a/B$1", "[Ljava/lang/String;", "[[J"] {
            assert_eq!(class_in_jvm(&class(name)), name);
        }
    }

    #[test]
    fn other_tools_spellings_of_a_generated_class_match_jprofs() {
        for class in [
            "a/B$$Lambda$14/0x0000000800c01000",
            "a.B$$Lambda.0x00007f0000001000",
            "a/B$$Lambda+0x00007f0000001000/543846639",
            "a.B$$Lambda$3.1831932724",
            "a/B$$Lambda_",
        ] {
            assert_eq!(respelled(&format!("{class}.run_[j]")), "a.B$$Lambda.run");
        }
        assert_eq!(respelled("a/LambdaForm$MH/0x7f00.invoke"), "a.LambdaForm$MH.invoke");
    }

    #[test]
    fn only_a_threads_own_number_is_left_out_of_its_pool() {
        for (thread, expected) in [
            ("http-nio-8080-exec-12", "http-nio-8080-exec-*"),
            ("C2 CompilerThread0", "C2 CompilerThread*"),
            ("node[search][T#3]", "node[search][T#*]"),
            ("worker-3-io", "worker-*-io"),
            ("G1 Service", "G1 Service"),
            ("main", "main"),
        ] {
            assert_eq!(pool(thread), expected);
        }
    }

    #[test]
    fn classes_are_spelled_as_in_java_source() {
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
    fn ordinary_class_names_are_not_changed() {
        for name in ["a/B$1", "a/Sha256", "a/My$Proxy2", "a/B$$LambdaUtil", "a/B+0xyz", "a/Größe2"]
        {
            assert_eq!(stable_class_name(name), name);
        }
    }
}
