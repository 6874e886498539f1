//! Runs other programs.

use std::process::Command;

/// Runs a command whose words are separated by spaces, and returns its output.
#[track_caller]
pub fn run(line: &str) -> String {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// `inner`, run by `wrapper` after a line of shell.
pub fn wrapped(wrapper: &str, set_up: &str, inner: &Command) -> Command {
    let mut words = wrapper.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["sh", "-ec", &format!("{set_up}\nexec \"$@\""), "sh"]);
    command.arg(inner.get_program()).args(inner.get_args());
    command
}
