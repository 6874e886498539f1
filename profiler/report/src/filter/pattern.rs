//! What a name is matched against: a regular expression, or a name as jprof has printed it.

use std::{convert::Infallible, fmt, str::FromStr};

use jprof_model::{
    frames::names,
    text::{printable, short_name},
};
use regex_lite::Regex;

/// Every pattern matches as plain text, so that any name can be pasted. Most also match as a
/// regular expression.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// This is `Ok(None)` for a name that would match far too much as a regular expression.
    regex: Result<Option<Regex>, regex_lite::Error>,
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let regex = if is_name_in_brackets(text) || is_operator(text) {
            Ok(None)
        } else {
            // An empty character class is not valid, so `^byte[]$` can only mean an array.
            Regex::new(&text.replace("[]", r"\[\]")).map(Some)
        };
        Ok(Self { text: text.into(), regex })
    }
}

impl Pattern {
    pub fn is_in(&self, name: &str) -> bool {
        name.contains(&self.text)
            || self.is_in_printed(name)
            || matches!(&self.regex, Ok(Some(regex)) if regex.is_match(name))
    }

    /// Whether the pattern matches a thread: by its name, by its frame, such as `[GC Thread#0]`, or
    /// by the summary's row for its pool, such as `worker-*-io (3 threads)`.
    pub fn is_in_thread(&self, name: &str) -> bool {
        let is_its_row = || {
            let title = without_thread_count(&self.text);
            [name, &names::pool(name)].into_iter().any(|it| short_name(it) == title)
        };
        self.is_in(name) || self.is_frame_of_thread(name) || is_its_row()
    }

    /// Whether this is the frame that flame graphs give a thread which runs no Java.
    pub fn is_frame_of_thread(&self, name: &str) -> bool {
        let inner = self.text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        inner.is_some_and(|it| it == printable(name) || it == printable(name).replace(';', ":"))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Says why the pattern can match only as text, if its author may have meant a regular expression.
    pub fn syntax_error(&self) -> Option<String> {
        let error = self.regex.as_ref().err()?;
        Some(format!("{self} is no regular expression ({error}), so it matches only as text"))
    }

    /// Whether the text is in the name as an output prints it. Outputs replace control characters,
    /// tables leave out the middle of a long name, and collapsed stacks have colons for semicolons.
    fn is_in_printed(&self, name: &str) -> bool {
        let text = &*self.text;
        let printed = printable(name);
        printed.contains(text)
            || (text.contains('…') && short_name(name).contains(text))
            || (name.contains(';') && printed.replace(';', ":").contains(text))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.text)
    }
}

/// Whether the text is a name such as `[truncated]`, which as a character class would match nearly
/// everything. A real character class has its letters in ranges, as `[a-z_]` does.
fn is_name_in_brackets(text: &str) -> bool {
    let Some(inner) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) else {
        return false;
    };
    // Neither `[truncated]|[stale code]` nor `[Gg]et[A-Z]` is one name, and `[node[T#1]]` is.
    let closes_early = inner.find(']').is_some_and(|end| !inner[..end].contains('['));
    let is_word = |letters: &[u8]| letters.iter().all(u8::is_ascii_alphabetic);
    !closes_early && !inner.starts_with('^') && inner.as_bytes().windows(3).any(is_word)
}

/// Whether the text names a C++ operator. As regular expressions, `Set::operator|` would match
/// every name, and `Set::operator()` every operator of its class.
fn is_operator(text: &str) -> bool {
    text.split("operator").skip(1).any(|after| {
        let rest = after.trim_start_matches(|it| "+-*/%^&|~!=<>()[],".contains(it));
        rest.len() < after.len() && (rest.is_empty() || rest.starts_with([':', ' ']))
    }) && !text.starts_with(['(', '^'])
}

fn without_thread_count(title: &str) -> &str {
    let has_count = |(_, count): &(&str, &str)| {
        [" threads)", " threads or more)"]
            .contains(&count.trim_start_matches(|it: char| it.is_ascii_digit()))
    };
    title.rsplit_once(" (").filter(has_count).map_or(title, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pasted_name_matches_itself_and_no_other() {
        let names = [
            "java.util.HashMap$Node[]",
            "byte[][]",
            "a.B$1.<init>",
            "a.B$$Lambda.run",
            "scala.List.$plus$plus",
            "libfoo.so+0x1a2b",
            "[truncated]",
            "[unknown: bad frame]",
            "Set::operator|",
            "Set::operator()",
            "Set::operator[]",
            "Set::operator++",
            "Set::operator*",
            "Set::operator new[]",
            "(anonymous namespace)::parse",
            "Array<char const*, 2ul>::at",
            "run::{lambda(int)#1}::call",
            "elasticsearch[n",
            "RMI TCP Connection(2)-127.0.0.1",
            "*starred",
        ];
        for name in names {
            assert_eq!(Vec::from_iter(names.iter().filter(|it| pattern(name).is_in(it))), [&name]);
        }
    }

    #[test]
    fn a_name_matches_in_each_spelling_that_an_output_gives_it() {
        let long = format!("a.{}.run", "B".repeat(500));
        assert!(pattern(&short_name(&long)).is_in(&long));
        for printed in ["a.B.odd;name\u{fffd}", "a.B.odd:name\u{fffd}"] {
            assert!(pattern(printed).is_in("a.B.odd;name\n"));
        }
    }

    #[test]
    fn a_thread_matches_its_frame_and_the_row_of_its_pool() {
        for (printed, thread) in [
            ("node[search][T#3]", "node[search][T#3]"),
            ("node[search][T#*] (8 threads)", "node[search][T#3]"),
            ("worker-*-io", "worker-3-io"),
            ("exec-* (1000 threads or more)", "exec-12"),
            ("Timer (2 threads)", "Timer"),
            ("[GC Thread#0]", "GC Thread#0"),
        ] {
            assert!(pattern(printed).is_in_thread(thread), "{printed}");
            assert!(!pattern(printed).is_in_thread("C2 CompilerThread0"), "{printed}");
        }
    }

    #[test]
    fn a_pattern_also_matches_as_a_regular_expression() {
        for (text, name, other) in [
            ("^http-exec-2$", "http-exec-2", "http-exec-21"),
            (r"\.(pay|restock)$", "Orders.pay", "Orders.payer"),
            ("^byte[]$", "byte[]", "byte[][]"),
            ("[0-9]", "exec-1", "main"),
            ("[A-Za-z]", "main", "12"),
            ("[Gg]etter[A-Z]", "getterB", "getter"),
            ("Set::operator.*", "Set::operator+", "Set::add"),
            ("operator|parse", "a.B.parse", "a.B.run"),
        ] {
            assert!(pattern(text).is_in(name) && !pattern(text).is_in(other), "{text}");
        }
    }
}
