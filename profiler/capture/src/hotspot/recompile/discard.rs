//! Has a JVM discard its compiled code, by making JFR retransform a class.
//!
//! If HotSpot has not recorded what its code depends on, any retransformation discards all of it.
//! Otherwise it discards only the code that holds a method of that class.

use std::os::fd::AsFd;

use anyhow::{Result, bail, ensure};
use jprof_model::text::short_name;

use super::{HotCode, listener::Listener, room};
use crate::{
    hotspot::{Attached, CodeMap, Content},
    target::process::Process,
};

/// From this JDK on, JFR retransforms whichever classes it is asked to time.
const TIMES_METHODS: u32 = 25;
/// Every JVM has loaded this method and none runs it again, so timing it costs nothing.
const IDLE_METHOD: &str = "java.lang.Runtime::<init>";
/// JFR retransforms this event's class when the event is first enabled, and the event hardly ever
/// happens.
const RARE_EVENT: &str = "+jdk.SecurityPropertyModification#enabled=true";

/// Has a JVM discard its compiled code: all of it if possible, and otherwise that in `hot_code`.
/// Gives up waiting for the JVM once `stop` is readable.
pub fn discard(
    process: &Process,
    attached: &Attached,
    hot_code: &HotCode,
    stop: &impl AsFd,
) -> Result<()> {
    let version = attached.jvm.version;
    let dependencies = attached.recorded_dependencies();
    let timing =
        |filter: &str| format!("+jdk.MethodTiming#enabled=true +jdk.MethodTiming#filter={filter}");
    let settings = match (version, &dependencies) {
        // Up to JDK 22, JFR retransforms some of the JDK's classes when it is loaded.
        (..=22, _) => String::new(),
        (..TIMES_METHODS, Some(_)) => RARE_EVENT.into(),
        (..TIMES_METHODS, None) => {
            bail!(
                "JDK {version} needs the symbols of its libjvm.so for that; install its debug symbols"
            )
        }
        (_, Some(_)) => timing(IDLE_METHOD),
        (_, None) => timing(&hot_methods(attached, hot_code)?),
    };
    room::check_from_outside(process, attached)?;
    let listener = Listener::start(process, attached)?;
    room::check_inside(attached, &listener, settings.matches("::<init>").count(), stop)?;
    let name = format!("jprof-recompile-{}", std::process::id());
    let commands = [
        format!("JFR.start name={name} settings=none disk=false {settings}").trim_end().into(),
        format!("JFR.stop name={name}"),
    ];
    let answer = match dependencies {
        Some(mark) => mark.cleared_for(|| listener.run(&commands, stop))?,
        None => listener.run(&commands, stop),
    }?;
    ensure!(
        answer.contains("Stopped recording"),
        "that takes JFR, and the JVM says \"{}\"; it needs the module jdk.jfr, and memory to load it",
        short_name(answer.trim().lines().next().unwrap_or_default())
    );
    Ok(())
}

/// Returns the likely reason if old code still runs after [`discard`].
pub fn why_code_was_kept(attached: &Attached) -> &'static str {
    match (attached.jvm.version, attached.recorded_dependencies()) {
        (..TIMES_METHODS, Some(_)) => "Up to JDK 24 this works only if JFR has not run yet",
        (..TIMES_METHODS, None) => {
            "Up to JDK 24 this works only if JFR has not run yet, and beside an agent only with libjvm's symbols"
        }
        (_, Some(_)) => "The JVM has kept that code, or its compiler ignores the flag",
        (_, None) => "Without libjvm's symbols, only some hot classes can be recompiled",
    }
}

/// Returns a filter for JFR's method timing that names the hottest classes.
fn hot_methods(attached: &Attached, hot_code: &HotCode) -> Result<String> {
    let code = CodeMap::new(attached)?;
    let looping = hot_code.nmethods.iter().filter_map(|it| match code.entry_at(*it)?.content {
        Content::Nmethod(it) if it.is_osr && it.is_entrant => Some(it.method?.0.full_name()),
        _ => None,
    });
    let methods = hot_code.methods_to_retransform(&looping.collect());
    ensure!(
        !methods.is_empty(),
        "without the symbols of its libjvm.so only hot classes can be recompiled, and none is safe to; install its debug symbols"
    );
    // Each class is named by its constructor and by a method, since JFR passes over synthetic
    // methods and not every class has a constructor.
    let entries =
        methods.iter().map(|(class, method)| format!("{class}::<init>;{class}::{method}"));
    Ok(Vec::from_iter(entries).join(";"))
}
