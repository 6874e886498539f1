//! Runs the Windows binary under Wine on the files in `tests/stored/`, and compares everything that
//! it prints and writes with what the Linux binary does.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    build,
    other_systems::{self, WINDOWS_C_COMPILER},
    progress::quiet_stage,
    system, workspace,
};

const STORED: &str = "tests/stored";
const TIME_ZONE: &str = "Asia/Tokyo";
const UTC_OFFSET: &str = "+09:00";

/// Each command line comes with the exit status that it must have. Besides these, `report` is run
/// on each stored file.
const COMMANDS: [(&str, i32); 16] = [
    ("report version-1/agent", 0),
    ("report all-events", 0),
    ("report all-events/events.jfr.gz --slowest 3", 0),
    ("report all-events/events.jfr.gz -e wall --from 0.5s --to 1s -o -", 0),
    ("report all-events/events.jfr.gz -o out/a.jfr -o out/a.html -o out/a.pb.gz", 0),
    ("report out/a.jfr", 0),
    ("report all-events/events.jfr.gz -e cpu -o out/a.collapsed", 0),
    // This command replaces files that the earlier ones wrote.
    ("report version-1/cpu.pb.gz -o out/a.collapsed -o out/a.pb.gz", 0),
    ("diff version-1/cpu.pb.gz all-events/cpu.pb.gz", 0),
    ("diff version-1/wall.pb.gz all-events/wall.pb.gz -o out/d.html -o out/d.collapsed", 0),
    ("report out/a.collapsed -o ./out/../out/a.collapsed", 1),
    ("report version-1/cpu.pb.gz -o out/a.unknown", 2),
    (LOCAL_TIMES, 1),
    ("man", 0),
    ("completions powershell", 0),
    ("--version", 0),
];
/// The recording lies outside this range, so the error gives its start and end in local time.
const LOCAL_TIMES: &str =
    "report all-events/events.jfr.gz --from 2001-01-01T09:00:00 --to 2001-01-01T10:00:00";
const LINUX_ONLY: [&str; 7] = [
    "--pid 1",
    "-- java",
    "agent --output-dir out",
    "stack --pid 1",
    "codecache --pid 1",
    "list",
    "doctor",
];

/// Rust's standard library gets random bytes from `bcryptprimitives.dll`, which every supported
/// Windows has and Debian 12's Wine 8.0 lacks. This source supplies the one function that it calls.
const RANDOM_LIBRARY: &str = "#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE into, SIZE_T size) {
    return RtlGenRandom(into, size);
}
";

/// `linux_binary` is the one to compare with. Without it, a release is built.
pub fn run(sh: &Shell, linux_binary: Option<PathBuf>) -> Result<()> {
    system::need(sh, &[("wine", "wine")])?;
    let linux_binary =
        linux_binary.map_or_else(|| build::jprof(sh), |it| Ok(it.canonicalize()?))?;
    let windows_binary =
        quiet_stage("Building jprof.exe", || other_systems::build_for_windows(sh))?;
    let library = windows_binary.with_file_name("bcryptprimitives.dll");
    cmd!(sh, "{WINDOWS_C_COMPILER} -shared -o {library} -x c -").stdin(RANDOM_LIBRARY).run()?;

    let scratch = sh.create_temp_dir()?;
    let linux = Runner::new(sh, vec![linux_binary], scratch.path().join("linux"))?;
    let windows =
        Runner::new(sh, vec!["wine".into(), windows_binary], scratch.path().join("wine"))?;
    let _server = quiet_stage("Starting Wine", WineServer::start)?;
    quiet_stage("Comparing the two binaries", || compare(&linux, &windows))
}

fn compare(linux: &Runner, windows: &Runner) -> Result<()> {
    let mut commands = Vec::new();
    for file in system::files_in(&[STORED])? {
        let file = file.strip_prefix(workspace().join(STORED))?;
        commands.push((format!("report {}", file.display()), 0));
    }
    commands.extend(COMMANDS.map(|(arguments, status)| (arguments.into(), status)));

    let mut failures = 0;
    let mut fail = |arguments: &str, problem: String| {
        eprintln!("jprof {arguments}: {problem}");
        failures += 1;
    };
    for (arguments, status) in &commands {
        let expected = linux.run(arguments)?;
        if expected.status != Some(*status) {
            fail(arguments, format!("on Linux it should exit with {status}: {}", expected.errors));
        } else if let Some(difference) = expected.difference(&windows.run(arguments)?) {
            fail(arguments, difference);
        }
    }
    let outcome = windows.run_without_tz_variable(LOCAL_TIMES)?;
    if !outcome.errors.contains(UTC_OFFSET) {
        fail(LOCAL_TIMES, format!("it ignores the system's time zone: {}", outcome.errors));
    }
    for arguments in LINUX_ONLY {
        let Outcome { status, errors, .. } = windows.run(arguments)?;
        if status != Some(1) || errors.lines().count() != 1 || !errors.contains("needs Linux") {
            fail(arguments, format!("it should say in one line that it needs Linux: {errors}"));
        }
    }
    ensure!(failures == 0, "{failures} checks of the Windows binary failed");
    eprintln!("{} commands gave the same results under Wine as on Linux.", commands.len());
    Ok(())
}

/// Runs one of the binaries in its own copy of the stored files, so that both see the same paths.
struct Runner {
    /// The words that come before jprof's arguments.
    program: Vec<PathBuf>,
    folder: PathBuf,
}

impl Runner {
    fn new(sh: &Shell, program: Vec<PathBuf>, folder: PathBuf) -> Result<Self> {
        cmd!(sh, "cp -r {STORED} {folder}").quiet().run()?;
        sh.create_dir(folder.join("out"))?;
        Ok(Self { program, folder })
    }

    fn run(&self, arguments: &str) -> Result<Outcome> {
        self.outcome(command(&self.program[0]).args(&self.program[1..]).args(arguments.split(' ')))
    }

    /// Wine takes the system's time zone from `TZ`. Hiding that variable from jprof makes it ask
    /// the system, as it must on Windows.
    fn run_without_tz_variable(&self, arguments: &str) -> Result<Outcome> {
        let binary = format!("Z:{}", self.program[1].display()).replace('/', "\\");
        fs::write(
            self.folder.join("run.bat"),
            format!("@set TZ=\r\n@\"{binary}\" {arguments}\r\n"),
        )?;
        self.outcome(command("wine").args(["cmd", "/c", "run.bat"]))
    }

    fn outcome(&self, command: &mut Command) -> Result<Outcome> {
        let output = command.current_dir(&self.folder).output()?;
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.folder.join("out"))? {
            let entry = entry?;
            files.insert(entry.file_name().display().to_string(), fs::read(entry.path())?);
        }
        Ok(Outcome {
            status: output.status.code(),
            printed: String::from_utf8(output.stdout)?,
            // A message quotes a path in a folder with the system's own separator.
            errors: String::from_utf8(output.stderr)?.replace(r"\\", "/"),
            files,
        })
    }
}

/// Everything that one command did.
struct Outcome {
    status: Option<i32>,
    printed: String,
    errors: String,
    /// The content of each file in `out`, which would include a temporary file that was left behind.
    files: BTreeMap<String, Vec<u8>>,
}

impl Outcome {
    fn difference(&self, windows: &Self) -> Option<String> {
        for (expected, found) in
            [(&self.errors, &windows.errors), (&self.printed, &windows.printed)]
        {
            if expected != found {
                let lines = expected.lines().zip(found.lines()).find(|(one, other)| one != other);
                let (expected, found) = lines.unwrap_or((expected, found));
                return Some(format!("Linux prints {expected:?}, and Windows {found:?}"));
            }
        }
        if self.status != windows.status {
            return Some(format!("Windows exits with {:?}", windows.status));
        }
        let mut names = self.files.keys().chain(windows.files.keys());
        let name = names.find(|name| self.files.get(*name) != windows.files.get(*name))?;
        Some(format!("the file {name} differs"))
    }
}

fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .stdin(Stdio::null())
        .env("TZ", TIME_ZONE)
        .env("WINEPREFIX", system::target_dir().join("wine"))
        .env("WINEDEBUG", "-all")
        // Otherwise Wine offers to download .NET and a browser, and adds to the desktop's menus.
        .env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=");
    command
}

/// Keeps Wine's background processes alive between commands, and ends them when it is dropped.
struct WineServer;

impl WineServer {
    fn start() -> Result<Self> {
        fs::create_dir_all(system::target_dir().join("wine"))?;
        Self::run("wineserver", "--persistent")?;
        let server = Self;
        Self::run("wine", "wineboot").map(|()| server)
    }

    /// The background processes inherit the outputs, and would keep a pipe open for ever.
    fn run(program: &str, argument: &str) -> Result<()> {
        let status =
            command(program).arg(argument).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        ensure!(status.success(), "`{program} {argument}` failed with {status}");
        Ok(())
    }
}

impl Drop for WineServer {
    fn drop(&mut self) {
        // This ends only the processes of this task's own Wine prefix.
        let _ = Self::run("wineserver", "--kill");
    }
}
