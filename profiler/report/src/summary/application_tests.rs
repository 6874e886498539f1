use jprof_model::{
    Pid,
    application::{Application, Basis, parse_prefix},
    events::Event,
    examples::{START, add, empty},
    inference::Inference,
    samples::{Batch, Sink},
};

use crate::summary::Summary;

const TOMCAT: &str = "java.lang.Thread.run org.apache.tomcat.util.threads.TaskThread$WrappingRunnable.run \
    org.apache.coyote.http11.Http11Processor.service org.apache.catalina.core.ApplicationFilterChain.doFilter \
    io.sentry.spring.SentrySpringFilter.doFilterInternal org.apache.catalina.core.ApplicationFilterChain.doFilter";
const SERVLET: &str = "jakarta.servlet.http.HttpServlet.service";
const SPRING: &str = "org.springframework.web.servlet.DispatcherServlet.doDispatch \
    org.springframework.web.method.support.InvocableHandlerMethod.doInvoke java.lang.reflect.Method.invoke \
    jdk.internal.reflect.DirectMethodHandleAccessor.invoke";
const DRIVER: &str = "com.microsoft.sqlserver.jdbc.SQLServerPreparedStatement.executeQuery \
    com.microsoft.sqlserver.jdbc.TDSChannel.read java.net.Socket$SocketInputStream.read";
const DRIVERS_THREAD: &str = "java.lang.Thread.run com.microsoft.sqlserver.jdbc.SharedTimer.run";

fn batch(program: &str, stacks: &[&str]) -> Batch {
    let mut batch = empty(&[Event::CPU]);
    batch.programs.insert(Pid(7), program.into());
    stacks.iter().for_each(|frames| _ = add(&mut batch, Event::CPU, "exec-1", frames, 0));
    batch
}

/// Returns the inferred packages, and the names in the table of the application's methods.
fn inferred(inference: &mut Inference, mut batch: Batch) -> (String, Vec<String>) {
    inference.apply(&mut batch);
    let mut summary = Summary::default();
    summary.add(&batch);
    let text = summary.text(START, false);
    let rows = text.lines().skip_while(|line| !line.contains("Top application methods")).skip(1);
    let rows = rows.take_while(|row| !row.is_empty()).map(|row| row[18..].into());
    (Vec::from_iter(batch.application.packages()).join(" "), rows.collect())
}

fn infer(program: &str, stacks: &[&str]) -> (String, Vec<String>) {
    inferred(&mut Inference::default(), batch(program, stacks))
}

fn spring_boot() -> Batch {
    let query = format!(
        "{TOMCAT} {SERVLET} {SPRING} com.acme.shop.web.Orders.list com.acme.common.db.Repository.find \
         com.zaxxer.hikari.pool.HikariProxyPreparedStatement.executeQuery {DRIVER}"
    );
    let refill =
        format!("java.lang.Thread.run com.zaxxer.hikari.pool.HikariPool.createPoolEntry {DRIVER}");
    batch("app.jar", &[&query, &query, &query, &refill, DRIVERS_THREAD])
}

#[test]
fn under_spring_boot_neither_an_unlisted_driver_nor_a_filter_is_the_application() {
    let (packages, rows) = inferred(&mut Inference::default(), spring_boot());
    assert_eq!(packages, "com.acme");
    assert_eq!(
        rows,
        ["com.acme.common.db.Repository.find", "[com.microsoft.*, not called by the application]"]
    );
}

#[test]
fn a_quiet_batch_keeps_the_application_of_its_service_and_of_no_other() {
    let mut inference = Inference::default();
    inferred(&mut inference, spring_boot());
    let (packages, rows) = inferred(&mut inference, batch("app.jar", &[DRIVERS_THREAD]));
    assert_eq!(packages, "com.acme");
    assert_eq!(rows, ["[com.microsoft.*, not called by the application]"]);
    let mut other = batch("app.jar", &["java.lang.Thread.run org.other.Job.run"]);
    other.services.insert(Pid(7), "other");
    assert_eq!(inferred(&mut inference, other).0, "org.other");
}

#[test]
fn under_a_frameworks_main_class_the_application_is_inferred_from_the_stacks() {
    let servlet = format!("{TOMCAT} {SERVLET} uk.co.bank.Statement.doGet {DRIVER}");
    let (packages, rows) = infer("org.apache.catalina.startup.Bootstrap", &[&servlet]);
    assert_eq!((&*packages, &*rows[0]), ("uk.co.bank", "uk.co.bank.Statement.doGet"));

    let plain_call =
        format!("java.lang.Thread.run io.vertx.core.Context.emit shop.Cart.handle {DRIVER}");
    assert_eq!(infer("io.vertx.core.Launcher", &[&plain_call, DRIVERS_THREAD]).0, "shop");

    let unlisted = format!(
        "java.lang.Thread.run net.server.Worker.run java.lang.reflect.Method.invoke org.shop.Cart.load {DRIVER}"
    );
    assert_eq!(infer("net.server.Main", &[&unlisted]).1, ["org.shop.Cart.load"]);
}

#[test]
fn the_main_class_names_the_application_although_a_library_calls_it() {
    let callback = format!(
        "java.lang.Thread.run io.nats.client.Dispatcher.run org.shop.Cart.onMessage {DRIVER}"
    );
    let (packages, rows) = infer("org.shop.server.Main", &[&callback]);
    assert_eq!((&*packages, &*rows[0]), ("org.shop", "org.shop.Cart.onMessage"));
}

#[test]
fn the_default_package_and_programs_within_known_packages_are_applications() {
    for method in [
        "Main$Worker.query",
        "com.sun.tools.javac.main.JavaCompiler.compile",
        "org.springframework.samples.petclinic.owner.OwnerController.show",
    ] {
        let stack = format!("java.lang.Thread.run {method} {DRIVER}");
        assert_eq!(infer("app.jar", &[&stack, &stack, DRIVERS_THREAD]).1[0], method);
    }
}

#[test]
fn given_packages_replace_all_others_and_can_name_a_known_library() {
    let given = |prefix| Application::new(Basis::Given, [&*parse_prefix(prefix).unwrap()]);
    for (prefix, first) in [
        ("com/acme/shop/", "com.acme.shop.web.Orders.list"),
        (" com.zaxxer.* ", "com.zaxxer.hikari.pool.HikariProxyPreparedStatement.executeQuery"),
        ("com.microsoft.sqlserver.jdbc.TDSChannel", "com.microsoft.sqlserver.jdbc.TDSChannel.read"),
    ] {
        assert_eq!(inferred(&mut Inference::new(given(prefix)), spring_boot()).1[0], first);
        let stored = Batch { application: given(prefix), ..spring_boot() };
        assert_eq!(inferred(&mut Inference::default(), stored).1[0], first);
    }
    assert!(
        !given("com.shop").owns("com.shopping.Cart.load") && !given("com").owns("com.zaxxer.A.b")
    );
    assert!(["", "com..shop", "com.(a|b)"].iter().all(|text| parse_prefix(text).is_err()));
}
