//! Remembers which stages of `cargo xtask test --full` have passed, so that a run can be resumed.
//!
//! A record counts only for the source that it was made with, and for the same kernel and compiler.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::{progress, system, workspace};

/// A stage that can be skipped once it has passed.
pub struct Stage {
    name: String,
    /// A hash of the name, and of whatever else decides what the stage checks.
    key: String,
}

impl Stage {
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self { key: hex::encode(Sha256::digest(&name)), name }
    }

    /// Makes the stage count as a new one if `inputs` change, such as its tests or its JDKs.
    pub fn depending_on(self, inputs: &[impl ToString]) -> Self {
        let inputs = Vec::from_iter(inputs.iter().map(ToString::to_string)).join("\n");
        Self { key: hex::encode(Sha256::digest(self.key + &inputs)), ..self }
    }
}

/// The default value remembers nothing, and so never skips a stage.
#[derive(Default)]
pub struct Checkpoints(Option<Store>);

struct Store {
    checkout: PathBuf,
    /// The hash of the source when this run began.
    source: String,
    /// Each line has the key and the name of a stage that has passed.
    file: PathBuf,
}

impl Checkpoints {
    /// With `restart`, first forgets every stage that has passed.
    pub fn open(sh: &Shell, restart: bool) -> Result<Self> {
        let folder = system::target_dir().join("passed-stages");
        if restart {
            sh.remove_path(&folder)?;
        }
        let machine = cmd!(sh, "uname -rm").read()? + &cmd!(sh, "rustc --version").read()?;
        Self::in_folder(&folder, workspace(), &machine)
    }

    fn in_folder(folder: &Path, checkout: &Path, machine: &str) -> Result<Self> {
        let source = match source_hash(checkout) {
            Ok(source) => source,
            Err(error) => {
                eprintln!("This run cannot be resumed, since git cannot list the source: {error}");
                return Ok(Self::default());
            }
        };
        fs::create_dir_all(folder)?;
        let file = folder.join(hex::encode(Sha256::digest(format!("{source}{machine}"))));
        Ok(Self(Some(Store { checkout: checkout.into(), source, file })))
    }

    /// Returns whether the stage has yet to pass. If it has passed, tells the user that it is skipped.
    pub fn is_due(&self, stage: &Stage) -> bool {
        let records = self.0.as_ref().and_then(|store| fs::read_to_string(&store.file).ok());
        let has_passed = records.is_some_and(|records| records.contains(&stage.key));
        if has_passed {
            progress::skip(&stage.name);
        }
        !has_passed
    }

    /// Runs `work` as a [`progress::stage`], unless the stage has passed before.
    pub fn stage(&self, stage: &Stage, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_due(stage) {
            progress::stage(&stage.name, work)?;
            self.record(stage)?;
        }
        Ok(())
    }

    /// Runs `work` as a [`progress::quiet_stage`], unless the stage has passed before.
    pub fn quiet_stage(&self, stage: &Stage, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stage(stage, || progress::with_reminders(&stage.name, work))
    }

    fn record(&self, stage: &Stage) -> Result<()> {
        let Some(store) = &self.0 else { return Ok(()) };
        // After an edit during the run, it is unknown which version the stage has tested.
        if source_hash(&store.checkout)? != store.source {
            eprintln!("The source has changed during this run, so the stage is not remembered.");
            return Ok(());
        }
        // The line goes out in one write, since stages that run side by side share the file.
        let line = format!("{} {}\n", stage.key, stage.name);
        Ok(File::options()
            .create(true)
            .append(true)
            .open(&store.file)?
            .write_all(line.as_bytes())?)
    }
}

/// Hashes the names and contents of the files that git tracks or would add, apart from documentation.
fn source_hash(checkout: &Path) -> Result<String> {
    let sh = Shell::new()?;
    let listing =
        cmd!(sh, "git -C {checkout} ls-files -z --cached --others --exclude-standard").read()?;
    let mut names = Vec::from_iter(listing.split('\0').filter(|name| !is_documentation(name)));
    // Git lists new files first, so committing one would otherwise change the hash.
    names.sort_unstable();
    let mut hash = Sha256::new();
    for name in names.into_iter().filter(|name| checkout.join(name).is_file()) {
        hash.update(Sha256::digest(name));
        hash.update(Sha256::digest(fs::read(checkout.join(name))?));
    }
    Ok(hex::encode(hash.finalize()))
}

/// No test reads these files. If one comes to read a page, make an exception for that page here.
fn is_documentation(name: &str) -> bool {
    name.starts_with("docs/") || (name.ends_with(".md") && !name.contains('/'))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use xshell::TempDir;

    use super::*;

    /// A git checkout with one tracked source file.
    struct Checkout {
        sh: Shell,
        folder: TempDir,
    }

    impl Checkout {
        fn new() -> Self {
            let sh = Shell::new().unwrap();
            let folder = sh.create_temp_dir().unwrap();
            sh.change_dir(folder.path());
            let checkout = Self { sh, folder };
            checkout.write(".gitignore", "/target\n");
            checkout.write("src/main.rs", "1");
            checkout.git("init --quiet");
            checkout.git("add .");
            checkout
        }

        fn git(&self, arguments: &str) {
            self.sh.cmd("git").args(arguments.split(' ')).quiet().run().unwrap();
        }

        fn write(&self, name: &str, text: &str) {
            self.sh.write_file(name, text).unwrap();
        }

        fn start_run_on(&self, machine: &str) -> Checkpoints {
            let root = self.folder.path();
            Checkpoints::in_folder(&root.join("target"), root, machine).unwrap()
        }

        fn start_run(&self) -> Checkpoints {
            self.start_run_on("one machine")
        }
    }

    /// Offers a stage whose work succeeds, and returns whether that work was run.
    fn runs(checkpoints: &Checkpoints, stage: &Stage) -> bool {
        let mut has_run = false;
        let work = || {
            has_run = true;
            Ok(())
        };
        checkpoints.stage(stage, work).unwrap();
        has_run
    }

    #[test]
    fn a_second_run_skips_the_stages_that_passed_and_repeats_the_one_that_failed() {
        let checkout = Checkout::new();
        let first = checkout.start_run();
        assert!(runs(&first, &Stage::new("passes")));
        assert!(first.stage(&Stage::new("fails"), || bail!("a test failed")).is_err());

        let second = checkout.start_run();
        assert!(!runs(&second, &Stage::new("passes")));
        assert!(runs(&second, &Stage::new("fails")));
    }

    #[test]
    fn an_edited_added_or_deleted_source_file_makes_a_stage_run_again() {
        let checkout = Checkout::new();
        let stage = Stage::new("tests");
        assert!(runs(&checkout.start_run(), &stage));
        checkout.write("src/main.rs", "2");
        assert!(runs(&checkout.start_run(), &stage));
        checkout.write("tests/stored/notes.md", "");
        assert!(runs(&checkout.start_run(), &stage));
        checkout.sh.remove_path("src/main.rs").unwrap();
        assert!(runs(&checkout.start_run(), &stage));
    }

    #[test]
    fn documentation_ignored_files_and_staging_do_not_make_a_stage_run_again() {
        let checkout = Checkout::new();
        let stage = Stage::new("tests");
        checkout.write("tests/new.rs", "");
        assert!(runs(&checkout.start_run(), &stage));
        for name in ["README.md", "docs/page.png", "target/jprof"] {
            checkout.write(name, "new");
        }
        checkout.git("add .");
        assert!(!runs(&checkout.start_run(), &stage));
    }

    #[test]
    fn other_inputs_or_another_machine_make_a_stage_run_again() {
        let checkout = Checkout::new();
        let on_jdks = |jdks: &[u32]| Stage::new("tests").depending_on(jdks);
        assert!(runs(&checkout.start_run(), &on_jdks(&[8])));
        assert!(runs(&checkout.start_run(), &on_jdks(&[8, 25])));
        assert!(runs(&checkout.start_run_on("another machine"), &on_jdks(&[8])));
        assert!(!runs(&checkout.start_run(), &on_jdks(&[8])));
    }

    #[test]
    fn a_stage_that_ends_after_an_edit_is_remembered_for_neither_version() {
        let checkout = Checkout::new();
        let stage = Stage::new("tests");
        let run = checkout.start_run();
        checkout.write("src/main.rs", "2");
        assert!(runs(&run, &stage));
        assert!(checkout.start_run().is_due(&stage));
        checkout.write("src/main.rs", "1");
        assert!(checkout.start_run().is_due(&stage));
    }

    #[test]
    fn a_run_without_checkpoints_never_skips() {
        let checkpoints = Checkpoints::default();
        assert!(runs(&checkpoints, &Stage::new("tests")));
        assert!(runs(&checkpoints, &Stage::new("tests")));
    }
}
