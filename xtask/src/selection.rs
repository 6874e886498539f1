//! Turns parts of names into the tests that they stand for. A part that stands for none is an
//! error, where the test harness would run nothing and pass.

use anyhow::{Result, ensure};

/// Part of the names of tests that this machine cannot run, and how to change that.
pub type Omission = (&'static str, String);

/// Those of `tests` whose names contain one of `parts`, in any letter case. No parts keeps all.
pub fn only(tests: &[String], parts: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let (chosen, _) = split(tests, parts)?;
    Ok(if parts.is_empty() { tests.to_vec() } else { chosen })
}

/// Those whose names contain one of `parts`, and the others.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_part_that_matches_nothing_is_an_error_although_another_matches() {
        let tests = ["stack::core", "stack::live", "agent::push"].map(String::from);
        assert_eq!(only(&tests, &["Stack::"]).unwrap(), tests[..2]);
        assert_eq!(only(&tests, &[""; 0]).unwrap(), tests);
        let error = only(&tests, &["push", "pull"]).unwrap_err();
        assert!(error.to_string().contains("\"pull\""), "{error}");
    }
}
