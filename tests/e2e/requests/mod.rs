//! Plants slow requests in real services, times them at the client, and compares those times with
//! what `report --slowest` says. There is one test for each set-up.

pub mod comparison;
mod consumer;
mod crowd;
mod incidents;
pub mod listing;
mod scenarios;
mod traces;
pub mod traffic;

/// Makes a test of each row, which has the test's name and the call that is its body.
macro_rules! table {
    ($($name:ident: $body:expr;)*) => {
        use jprof_tests::services::setups::*;

        $(#[test]
        fn $name() {
            $body
        })*
    };
}

const VIRTUAL_THREADS: &str = "-Dspring.threads.virtual.enabled=true";
const ONE_LOOP: &str = "-Dreactor.netty.ioWorkerCount=1";

mod spring {
    use super::{VIRTUAL_THREADS, scenarios::*};

    const SMALL_POOL: &str = "-Dserver.tomcat.threads.max=3 -Dserver.tomcat.threads.min-spare=3";

    table! {
        boot_3_without_tracing: expect_requests_and_job(&BOOT_3);
        boot_4_without_tracing: expect_requests_and_job(&BOOT_4);
        boot_3_on_jetty: expect_requests_and_job(&BOOT_3_JETTY);
        boot_4_on_jetty: expect_requests_and_job(&BOOT_4_JETTY);
        boot_3_on_undertow: expect_requests_and_job(&BOOT_3_UNDERTOW);
        boot_3_on_virtual_threads: expect_requests(&BOOT_3.with_flags(VIRTUAL_THREADS));
        boot_4_on_virtual_threads: expect_requests(&BOOT_4.with_flags(VIRTUAL_THREADS));
        boot_3_with_a_full_pool: expect_queue(&BOOT_3.with_flags(SMALL_POOL), 3);
        boot_4_with_a_full_pool: expect_queue(&BOOT_4.with_flags(SMALL_POOL), 3);
    }
}

mod tracers {
    use super::scenarios::*;

    table! {
        boot_3_under_opentelemetrys_agent: expect_requests_and_job(&BOOT_3_AGENT);
        boot_4_under_opentelemetrys_agent: expect_requests_and_job(&BOOT_4_AGENT);
        boot_3_with_micrometer_over_opentelemetry: expect_requests_and_job(&BOOT_3_MICROMETER);
        boot_4_with_micrometer_over_opentelemetry: expect_requests_and_job(&BOOT_4_MICROMETER);
        boot_3_with_micrometer_over_brave: expect_requests_and_job(&BOOT_3_BRAVE);
        boot_4_with_micrometer_over_brave: expect_requests_and_job(&BOOT_4_BRAVE);
        boot_3_under_datadogs_agent: expect_requests_and_job(&BOOT_3_DATADOG);
        boot_4_under_datadogs_agent: expect_requests_and_job(&BOOT_4_DATADOG);
    }
}

mod servlets {
    use super::scenarios::*;

    table! {
        plain_tomcat_10: expect_requests(&TOMCAT_10);
        plain_tomcat_11: expect_requests(&TOMCAT_11);
        tomcat_with_a_request_that_hangs: expect_hanging_request(&TOMCAT_11);
        undertow_with_a_request_that_hangs: expect_hanging_request(&NEW_UNDERTOW);
        plain_jetty_12_0: expect_requests(&JETTY_12_0);
        plain_jetty_12_1: expect_requests(&JETTY_12_1);
        plain_undertow_of_2023: expect_requests(&OLD_UNDERTOW);
        plain_undertow_of_2026: expect_requests(&NEW_UNDERTOW);
    }
}

mod reactive {
    use super::{ONE_LOOP, scenarios::*};

    table! {
        webflux_3_without_tracing: expect_requests(&WEBFLUX_3);
        webflux_4_without_tracing: expect_requests(&WEBFLUX_4);
        webflux_4_under_opentelemetrys_agent: expect_requests(&WEBFLUX_4_AGENT);
        webflux_3_with_a_blocked_event_loop: expect_queue(&WEBFLUX_3.with_flags(ONE_LOOP), 1);
        webflux_4_with_a_blocked_event_loop: expect_queue(&WEBFLUX_4.with_flags(ONE_LOOP), 1);
        vertx_4_with_opentelemetry: expect_requests(&VERTX_4);
        vertx_5_with_opentelemetry: expect_requests(&VERTX_5);
        quarkus_of_2025_with_opentelemetry: expect_requests(&OLD_QUARKUS);
        quarkus_of_2026_with_opentelemetry: expect_requests(&NEW_QUARKUS);
    }
}

mod always_on {
    use super::{VIRTUAL_THREADS, scenarios::*};

    table! {
        isolated_on_virtual_threads: expect_isolated_requests(&BOOT_4.with_flags(VIRTUAL_THREADS));
        isolated_in_webflux: expect_isolated_requests(&WEBFLUX_4);
    }
}

/// The servers have their default pools, except that WebFlux has one event loop.
mod culprits {
    use super::{
        ONE_LOOP, VIRTUAL_THREADS,
        incidents::{
            Threads, cpus, expect_culprits, expect_culprits_from_agent, expect_culprits_on_page,
        },
    };

    const TOMCAT: Threads = Threads::Limited(200);
    const JETTY: Threads = Threads::Limited(200);
    const LOOP: Threads = Threads::Limited(1);

    fn undertow() -> Threads {
        Threads::Limited(8 * cpus().max(2))
    }

    table! {
        boot_without_tracing: expect_culprits(&BOOT_4, TOMCAT);
        boot_on_jetty: expect_culprits(&BOOT_4_JETTY, JETTY);
        boot_on_undertow: expect_culprits(&BOOT_3_UNDERTOW, undertow());
        boot_on_virtual_threads: expect_culprits(&BOOT_4.with_flags(VIRTUAL_THREADS), Threads::Virtual);
        boot_under_opentelemetrys_agent_also_in_firefox_and_chromium: expect_culprits_on_page(&BOOT_3_AGENT, TOMCAT);
        boot_with_micrometer_over_opentelemetry: expect_culprits(&BOOT_4_MICROMETER, TOMCAT);
        boot_with_micrometer_over_brave: expect_culprits(&BOOT_3_BRAVE, TOMCAT);
        boot_under_datadogs_agent: expect_culprits(&BOOT_4_DATADOG, TOMCAT);
        plain_tomcat: expect_culprits(&TOMCAT_11, TOMCAT);
        plain_jetty: expect_culprits(&JETTY_12_0, JETTY);
        plain_undertow: expect_culprits(&NEW_UNDERTOW, undertow());
        webflux_without_tracing: expect_culprits(&WEBFLUX_3.with_flags(ONE_LOOP), LOOP);
        webflux_under_opentelemetrys_agent: expect_culprits(&WEBFLUX_4_AGENT.with_flags(ONE_LOOP), LOOP);
        vertx: expect_culprits(&VERTX_4, LOOP);
        quarkus: expect_culprits(&NEW_QUARKUS, Threads::Limited(200.max(8 * cpus())));
        always_on_under_opentelemetrys_agent: expect_culprits_from_agent(&BOOT_4_AGENT, TOMCAT);
        always_on_on_undertow: expect_culprits_from_agent(&BOOT_3_UNDERTOW, undertow());
    }
}
