//! Checks what the lookups assume of the table, so that a mistake in a new entry fails here.

use std::collections::BTreeSet;

use super::{
    INDEX, LIBRARIES,
    calls::{calls_drivers, is_dispatcher, is_filter, is_launcher},
    column,
    idle::{is_awaiting_work, is_idle_loop},
    origin::{Origin, known_prefix, library_of, origin},
};

const PARK: &str = "jdk.internal.misc.Unsafe.park";

#[test]
fn every_package_ends_with_a_dot_and_none_lies_within_another() {
    let mut packages = column(|it| it.packages);
    packages.sort_unstable();
    for package in packages.iter().chain(&INDEX.programs) {
        assert!(package.ends_with('.') && !package.contains(['/', ' ']), "{package}");
    }
    for pair in packages.windows(2) {
        assert!(!pair[1].starts_with(pair[0]), "{pair:?}");
    }
}

#[test]
fn every_package_is_found_with_dots_or_slashes_and_a_longer_name_is_not() {
    for library in LIBRARIES {
        let expected = if library.is_runtime { Origin::Runtime } else { Origin::Library };
        for package in library.packages {
            for name in [format!("{package}A.run"), format!("{}z/Z.run", package.replace('.', "/"))]
            {
                assert_eq!((origin(&name), known_prefix(&name)), (expected, *package));
            }
            assert_eq!(library_of(&format!("{}s.A.run", package.trim_end_matches('.'))), None);
        }
    }
}

#[test]
fn an_entrys_programs_launchers_proxies_and_pools_lie_within_its_own_packages() {
    for library in LIBRARIES {
        let parts = [
            library.programs,
            library.launchers,
            library.proxies,
            library.pools,
            library.driver_callers,
        ];
        for part in parts.concat() {
            assert!(library.packages.iter().any(|package| part.starts_with(package)), "{part}");
        }
    }
}

#[test]
fn no_name_is_empty_or_listed_twice() {
    let work_loops = Vec::from_iter(INDEX.work_loops.iter().map(|it| it.method));
    for names in [
        &INDEX.programs,
        &INDEX.launchers,
        &INDEX.dispatchers,
        &INDEX.filters,
        &INDEX.driver_callers,
        &INDEX.idle_places,
        &INDEX.task_runners,
        &work_loops,
    ] {
        assert_eq!(BTreeSet::from_iter(names).len(), names.len(), "{names:?}");
        // A name without a dot would match in unrelated classes, and an empty one everywhere.
        assert!(names.iter().all(|name| name.contains('.')), "{names:?}");
    }
}

#[test]
fn a_program_within_a_known_package_is_an_application() {
    for program in &INDEX.programs {
        assert_eq!(origin(&format!("{program}Main.main")), Origin::Application, "{program}");
    }
}

#[test]
fn every_idle_place_awaits_work_whatever_queue_it_calls() {
    for place in &INDEX.idle_places {
        assert!(is_awaiting_work(&[PARK, "shop.Queue.take", place]), "{place}");
    }
    assert!(!is_awaiting_work(&[PARK, "shop.Queue.take", "java.lang.Thread.run"]));
}

#[test]
fn a_work_loop_awaits_work_only_while_it_has_called_no_other_code() {
    for work_loop in &INDEX.work_loops {
        let method = work_loop.method;
        let helper = format!("{}Helper.read", work_loop.waits_through);
        assert!(is_awaiting_work(&[PARK, &helper, method, "shop.Main.main"]), "{method}");
        assert!(!is_awaiting_work(&[PARK, "shop.Job.run", &helper, method]), "{method}");
    }
}

#[test]
fn a_loop_over_a_queue_is_idle_unless_it_is_the_task_of_a_pool() {
    let in_loop = [PARK, "java.util.concurrent.LinkedBlockingQueue.take", "shop.Mailer.run"];
    assert!(is_idle_loop(&in_loop, false));
    for runner in &INDEX.task_runners {
        let runner = format!("java.util.concurrent.{runner}");
        assert!(!is_idle_loop(&[&in_loop[..], &[&runner]].concat(), false), "{runner}");
    }
}

#[test]
fn launchers_dispatchers_filters_and_callers_of_drivers_are_told_from_other_code() {
    assert!(is_launcher("org.springframework.boot.loader.JarLauncher"));
    assert!(!is_launcher("org.springframework.samples.petclinic.PetClinic"));
    assert!(is_dispatcher("java/lang/reflect/Method.invoke"));
    assert!(!is_dispatcher("java.lang.reflect.Method.invokeAll"));
    assert!(is_filter("shop.Audit.doFilter") && !is_filter("shop.Audit.doFilterInternal"));
    for method in
        ["jdk.proxy2.$Proxy9.find", "com/zaxxer/hikari/Pool.get", "java.sql.Driver.connect"]
    {
        assert!(calls_drivers(method), "{method}");
    }
    assert!(!calls_drivers("org.springframework.web.Servlet.service"));
}
