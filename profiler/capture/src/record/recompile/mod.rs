//! `--recompile`: gives a warm JVM code that knows its inlining at every instruction.
//!
//! This samples the JVM before and after [`crate::hotspot::recompile`] has it discard its code, and
//! tells the user how well that has worked.

mod survey;

use std::{os::fd::AsFd, sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use jprof_model::text::share;

use self::survey::Surveyor;
use crate::{
    hotspot::{
        Attached, Inlining,
        recompile::{discard, why_code_was_kept},
    },
    target::process::Process,
};

/// A survey with fewer samples than this says nothing, since the JVM may only be waiting for its
/// load.
const ENOUGH_SAMPLES: u64 = 50;

/// Replaces a JVM's compiled code. `DebugNonSafepoints` must be set in it already. Returns what to
/// tell the user, whether or not the code was replaced, and fails only if the JVM has ended.
pub fn recompile(process: &Arc<Process>, attached: &Attached, stop: &impl AsFd) -> Result<String> {
    let pid = process.pid();
    if attached.jvm.inlining == Inlining::Everywhere {
        return Ok(format!(
            "process {pid} was started with DebugNonSafepoints, so it needs no recompiling"
        ));
    }
    let outcome = replace_code(process, attached, stop);
    ensure!(
        attached.jvm.liveness().is_alive() && !process.has_exited(),
        "process {pid} ended during --recompile, which may be the cause; look for an OutOfMemoryError or a crash in its output, and for a kill in the kernel's log"
    );
    Ok(match outcome {
        Ok(outcome) => format!("process {pid} {outcome}"),
        Err(error) => format!("process {pid} was not recompiled: {error:#}"),
    })
}

fn replace_code(process: &Arc<Process>, attached: &Attached, stop: &impl AsFd) -> Result<String> {
    let mut surveyor = Surveyor::start(process)?;
    let before = surveyor.survey(stop)?;
    if before.samples >= ENOUGH_SAMPLES && !before.has_old_code() {
        return Ok("runs no old code, so it needs no recompiling".into());
    }
    discard(process, attached, &before.hot_code, stop)?;
    let began = Instant::now();
    let after = match surveyor.survey_when_settled(stop) {
        Ok(after) => after,
        Err(error) => return Ok(format!("was asked to recompile, but {error}")),
    };
    let [was, is] = [&before, &after].map(|it| share(it.approximate, it.samples));
    let seconds = began.elapsed().as_secs();
    let shares = format!("{is} of its samples are still in old code, and {was} were before");
    Ok(if after.samples < ENOUGH_SAMPLES {
        "is too idle to show whether its code was replaced; see the summary for that".into()
    } else if after.has_old_code() {
        format!(
            "has kept some or all of its code: {shares}. {}; restart it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            why_code_was_kept(attached)
        )
    } else if !after.has_settled() {
        format!("is still compiling after {seconds} s, which the profile will show: {shares}")
    } else {
        format!("has recompiled in {seconds} s: {shares}")
    })
}
