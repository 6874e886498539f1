//! The servers in which the tests read jprof's spans and metrics, as its users would.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system;

/// This release of the module has Jaeger 2.12.
const JAEGER_MODULE: &str = "github.com/jaegertracing/jaeger@v1.75.0";

/// Builds Jaeger v2, and returns the program.
pub fn jaeger(sh: &Shell) -> Result<PathBuf> {
    let program = system::cache("jaeger")?.join("jaeger-2.12");
    if !program.exists() {
        // `go install` refuses a module that replaces one of its dependencies, as this one does.
        cmd!(sh, "go mod download {JAEGER_MODULE}").run()?;
        let source = PathBuf::from(cmd!(sh, "go env GOMODCACHE").read()?).join(JAEGER_MODULE);
        cmd!(sh, "go -C {source} build -buildvcs=false -o {program} ./cmd/jaeger").run()?;
    }
    Ok(program)
}

pub fn prometheus(sh: &Shell) -> Result<PathBuf> {
    if !system::has("micromamba") {
        system::need(sh, &[("prometheus", "prometheus")])?;
        return Ok(which::which("prometheus")?);
    }
    let prefix = system::cache("prometheus")?;
    let program = prefix.join("bin/prometheus");
    system::conda_package(sh, &prefix, "prometheus", &program).map(|()| program)
}
