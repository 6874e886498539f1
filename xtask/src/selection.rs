//! Selects tests by parts of their names. A part that matches no test is an error here, because the
//! test harness would run nothing and pass.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

/// A part of the names of tests that are left out, and what the user can do to have them run.
pub type Omission = (&'static str, String);

/// Returns the tests whose names contain one of `parts`, in any letter case, or all if there are no parts.
pub fn only(tests: &[String], parts: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let (chosen, _) = split(tests, parts)?;
    Ok(if parts.is_empty() { tests.to_vec() } else { chosen })
}

/// Returns first the tests whose names contain one of `parts`, and then the others.
pub fn split(tests: &[String], parts: &[impl AsRef<str>]) -> Result<(Vec<String>, Vec<String>)> {
    for part in parts.iter().map(AsRef::as_ref) {
        ensure!(
            tests.iter().any(|test| matches(test, &[part])),
            "no end-to-end test that can run here has {part:?} in its name; `cargo xtask test --list` shows them, and `cargo test NAME` runs a unit test"
        );
    }
    Ok(tests.iter().cloned().partition(|test| matches(test, parts)))
}

pub fn matches(test: &str, parts: &[impl AsRef<str>]) -> bool {
    parts.iter().any(|part| test.contains(&part.as_ref().trim().to_lowercase()))
}

/// Groups tests by the module that they are in, such as `agent::fleet`.
pub fn by_area(tests: Vec<String>) -> BTreeMap<String, Vec<String>> {
    let mut areas = BTreeMap::<_, Vec<_>>::new();
    for test in tests {
        let area = test.rsplit_once("::").map_or(&*test, |(module, _)| module);
        areas.entry(area.to_owned()).or_default().push(test);
    }
    areas
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_is_in_the_area_of_its_own_module() {
        let tests = ["stack::core", "agent::fleet::big", "stack::live", "agent::push", "lone"];
        let areas = by_area(tests.map(String::from).into());
        assert_eq!(Vec::from_iter(areas.keys()), ["agent", "agent::fleet", "lone", "stack"]);
        assert_eq!(areas["stack"], ["stack::core", "stack::live"]);
        assert_eq!(areas.values().flatten().count(), tests.len());
    }

    #[test]
    fn one_part_that_matches_nothing_is_an_error_although_another_matches() {
        let tests = ["stack::core", "stack::live", "agent::push"].map(String::from);
        assert_eq!(only(&tests, &["Stack::"]).unwrap(), tests[..2]);
        assert_eq!(only(&tests, &[""; 0]).unwrap(), tests);
        let error = only(&tests, &["push", "pull"]).unwrap_err();
        assert!(error.to_string().contains("\"pull\""), "{error}");
    }
}
