//! Finds a Spring Boot program's name in its configuration files.

use saphyr_parser::{Event, Parser};

pub const NAME: &str = "spring.application.name";
/// The configuration files, in the order in which OpenTelemetry's Java agent tries them.
pub const FILES: [&str; 6] = [
    "application.properties",
    "application.yml",
    "application.yaml",
    "bootstrap.properties",
    "bootstrap.yml",
    "bootstrap.yaml",
];

/// Returns the name that one file gives. A name with a placeholder counts as none, since only Spring
/// can fill that in.
pub fn name_in(file_name: &str, text: &str) -> Option<String> {
    let name = if file_name.ends_with(".properties") { in_properties(text) } else { in_yaml(text) };
    name.filter(|name| !name.contains("${"))
}

fn in_properties(text: &str) -> Option<String> {
    let mut settings = text.lines().filter_map(|line| line.split_once(['=', ':']));
    settings.rfind(|(key, _)| key.trim() == NAME).map(|(_, value)| value.trim().into())
}

/// Follows the parser's events and builds no tree, since the tree of an untrusted file can grow without bound.
fn in_yaml(text: &str) -> Option<String> {
    enum Level {
        Sequence,
        /// Holds the key whose value comes next, or `None` if a key comes next.
        Mapping(Option<String>),
    }
    let is_at_name = |levels: &[Level]| {
        let keys = levels.iter().map(|level| match level {
            Level::Mapping(Some(key)) => key,
            _ => "",
        });
        keys.flat_map(|key| key.split('.')).eq(NAME.split('.'))
    };
    let mut levels = Vec::new();
    for (event, _) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::MappingStart(..) => levels.push(Level::Mapping(None)),
            Event::SequenceStart(..) => levels.push(Level::Sequence),
            Event::Scalar(value, ..) if is_at_name(&levels) => return Some(value.into()),
            Event::Scalar(value, ..) => {
                if let Some(Level::Mapping(key)) = levels.last_mut() {
                    *key = key.is_none().then(|| value.into());
                }
            }
            Event::MappingEnd | Event::SequenceEnd | Event::Alias(_) => {
                if !matches!(event, Event::Alias(_)) {
                    levels.pop();
                }
                if let Some(Level::Mapping(key)) = levels.last_mut() {
                    *key = None;
                }
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_found_in_each_way_of_writing_it() {
        for (file, text) in [
            ("a.properties", "#spring.application.name=old\nspring.application.name = shop\r\n"),
            (
                "a.yml",
                "a: [1, {name: x}]\nspring:\n  name: x\n  b: {}\n  application:\n    name: shop",
            ),
            ("a.yml", "a: &x 1\nb: *x\n---\nspring.application:\n  name: \"shop\" # The name."),
        ] {
            assert_eq!(name_in(file, text).as_deref(), Some("shop"), "{text}");
        }
        for text in
            ["a:\n  spring.application.name: x", "spring.application.name: ${NAME}", "{[", ""]
        {
            assert_eq!(name_in("a.yml", text), None, "{text}");
        }
    }
}
