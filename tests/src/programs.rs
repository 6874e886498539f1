//! Runs other programs.

use std::{path::Path, process::Command};

/// Builds a command from a line whose words are separated by spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Runs a line whose words are separated by spaces, and returns its output. It must succeed.
#[track_caller]
pub fn run(line: &str) -> String {
    output(command(line))
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn output(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Has another process make the copy. If this one did, a child that it forked meanwhile would hold
/// the file open for writing, and the copy could not be executed.
pub fn copy_program(from: &Path, to: &Path) {
    run(&format!("cp {} {}", from.display(), to.display()));
}

/// Returns a command in which `wrapper` starts a shell, which runs `set_up` and then executes
/// `inner`.
pub fn wrapped(wrapper: &str, set_up: &str, inner: &Command) -> Command {
    let mut command = command(wrapper);
    command.args(["sh", "-ec", &format!("{set_up}\nexec \"$@\""), "sh"]);
    command.arg(inner.get_program()).args(inner.get_args());
    command
}
