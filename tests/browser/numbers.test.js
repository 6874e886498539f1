// Compares the page's figures with those of the command line, on a recording of `Orders`.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, Page } from "./page.js";
import {
  expectMillis,
  expectNear,
  figure,
  jprof,
  json,
  NOT_IDLE,
  Report,
  rowNamed,
  rowsUnder,
} from "./report.js";

const browser = await launch();
after(() => browser.close());

const open = (t, state) => Page.open(browser, t, "orders", { event: "cpu", ...state });
const report = (...options) => new Report("orders.jfr", ...options);
const has = (name) => (frames) => frames.includes(name);
const matchedShare = async (page) => Number((await page.text("#matched")).match(/([\d.]+)%/)[1]);

test("each event has the total and the top methods of the summary", async (t) => {
  const page = await open(t);
  assert.deepEqual(await page.texts("#events button"), [
    "cpu",
    "wall",
    "alloc",
    "lock",
    "lock-holder",
  ]);
  for (const event of ["cpu", "wall", "alloc", "lock", "lock-holder"]) {
    await page.click(event, "#events");
    const all = report("-e", event, ...NOT_IDLE);
    const { total } = all;
    if (event === "cpu")
      assert.ok((await page.text("#heading")).includes(` ${total.toLocaleString("en")} samples`));
    else if (event === "alloc") assert.equal(await page.total(), total);
    else all.expectTotal(await page.total());
    const table = await page.table();
    const rows = rowsUnder(" self   total  Top ", jprof("report", "orders.jfr", "-e", event));
    expectNear(table[0].self, figure(rows[0][1]), 0.11);
    for (const [, self, total, ...name] of rows) {
      const row = rowNamed(table, name);
      expectNear(row.self, figure(self), 0.11);
      expectNear(row.total, figure(total), 0.11);
    }
  }
});

test("idle time is hidden at first, and the page says so", async (t) => {
  const page = await open(t, { event: "wall" });
  assert.match(await page.text("#notices"), /Idle time \([\d.]+ s\) is hidden/);
  await page.click("Show it");
  report("-e", "wall").expectTotal(await page.total());
  assert.doesNotMatch(await page.text("#notices"), /Idle/);
});

test("a dragged range, a pool, a state, a context and a search combine", async (t) => {
  const page = await open(t, { event: "wall" });
  await page.drag("#activity", 0.2, 0.85);
  const { from, to } = await page.state();
  const length = Number((await page.text("#when")).match(/for ([\d.]+) s/)[1]);
  expectNear(from / length, 0.2, 0.01);
  expectNear(to / length, 0.85, 0.01);
  const options = ["-e", "wall", "--from", from, "--to", to];
  report(...options, ...NOT_IDLE).expectTotal(await page.total());
  for (const [menu, value, ...more] of [
    ["#state", "waiting", "--state", "waiting"],
    ["#threads", "pool:http-exec-*", "--thread", "http-exec-"],
    ["#context", "tenant=south", "--trace", "south"],
  ]) {
    await page.tab.select(menu, value);
    options.push(...more);
    report(...options).expectTotal(await page.total());
  }
  assert.match(
    await page.text("#heading"),
    /on http-exec-\*, in the state waiting, with tenant=south, from/,
  );
  await page.type("#search", "orders.BROWSE");
  const share = report(...options).share(has("Orders.browse"));
  assert.ok(share > 30 && share < 100);
  expectNear(await matchedShare(page), share);
});

test("a typed range and a lane choose one thread's samples", async (t) => {
  const page = await open(t, { event: "alloc", lanes: "pool:http-exec-*" });
  await page.type("#from", "14:03\n");
  assert.match(await page.text("#notices"), /“14:03” is no time/);
  await page.type("#from", "500ms\n");
  await page.type("#to", " 3S 250ms\n");
  await page.click("http-exec-2", "#lanes");
  const options = ["-e", "alloc", "--from", "0.5", "--to", "3.25", "--thread", "^http-exec-2$"];
  assert.equal(await page.total(), report(...options).total);
  assert.match(await page.text("#heading"), /on http-exec-2, from 0.50 s to 3.25 s/);
});

test("each route has the time that the summary gives it", async (t) => {
  const page = await open(t, { event: "lock" });
  await page.tab.select("#route", "POST /pay");
  report("-e", "lock", "--include", "Orders.pay").expectTotal(await page.total());
  await page.click("alloc", "#events");
  const all = report("-e", "alloc").total;
  const rows = rowsUnder("Routes", jprof("report", "orders.jfr", "-e", "alloc"));
  assert.ok(rows.length >= 2);
  for (const [, share, ...route] of rows) {
    await page.tab.select("#route", route.join(" "));
    expectNear((100 * (await page.total())) / all, figure(share), 0.11);
  }
});

test("a search is literal, unless a pattern is asked for", async (t) => {
  const page = await open(t, { event: "wall", state: "all" });
  const all = report("-e", "wall");
  await page.type("#search", "[C2 CompilerThread0]");
  expectNear(await matchedShare(page), all.share(has("[C2 CompilerThread0]")));
  await page.type("#search", "do_futex");
  expectNear((await page.table())[0].total, all.share(has("do_futex")));
  await page.type("#search", "\\.(pay|restock)$");
  assert.equal(await page.text("#matched"), "No match");
  await page.click(".*");
  await page.waitFor("#matched", /Matched/);
  expectNear(
    await matchedShare(page),
    (100 * report("-e", "wall", "--include", "\\.(pay|restock)$").total) / all.total,
  );
});

test("a method's callers and callees have all of its time, and recursion counts once", async (t) => {
  const page = await open(t, { event: "wall" });
  const all = report("-e", "wall", ...NOT_IDLE);
  const calls = (caller, callee) => (frames) => frames.join(";").includes(`${caller};${callee};`);
  await page.type("#search", "Orders.query");
  await page.click("Orders.query", "#methods");
  expectNear((await page.cursor()).share, all.share(has("Orders.query")));
  const parks = "java.util.concurrent.locks.LockSupport.parkNanos";
  expectNear((await page.stepTo(parks)).share, all.share(calls("Orders.query", parks)));
  await page.press("ArrowUp");
  const caller = await page.stepTo("Orders.pay", "ArrowUp");
  expectNear(caller.share, all.share(calls("Orders.pay", "Orders.query")));
  expectNear(
    Number(caller.figures.match(/([\d.]+)% of query/)[1]),
    (100 * all.sum(calls("Orders.pay", "Orders.query"))) / all.sum(has("Orders.query")),
  );

  await page.press("Enter");
  const lines = Object.fromEntries((await page.table("lines")).map((it) => [it.name, it.total]));
  const query = `Orders.java:${process.env.JPROF_TEST_LINE}`;
  expectNear(lines[query], all.share(calls("Orders.pay", "Orders.query")), 0.1);

  const cpu = await open(t, { view: "method", method: "Orders.render" });
  const share = report("-e", "cpu").share(has("Orders.render"));
  expectNear((await cpu.cursor()).share, share, 0.2);
  expectNear((await cpu.stepTo("Orders.browse", "ArrowUp")).share, share, 0.2);
});

test("the table follows the zoom, and bottom-up begins with self time", async (t) => {
  const page = await open(t, { event: "wall", route: "POST /pay", threads: "pool:http-exec-*" });
  await page.click("Clear filters");
  const all = report("-e", "wall", ...NOT_IDLE);
  await page.descendTo("Orders.browse");
  await page.press("Enter");
  assert.equal(await page.text("#scope"), "Methods in Orders.browse");
  const table = await page.table();
  const inBrowse = (name) => (frames) => has("Orders.browse")(frames) && has(name)(frames);
  expectNear(
    table.find((it) => it.name === "Orders.query").total,
    all.share(inBrowse("Orders.query")),
  );
  assert.ok(!table.some((it) => ["Orders.pay", "java.lang.Thread.run"].includes(it.name)));

  await page.click("Bottom-up");
  const park = "jdk.internal.misc.Unsafe.park";
  expectNear((await page.stepTo(park)).share, all.share(has(park)));
  assert.equal((await page.hover(1))[0], park);
  await page.click("Callers and callees");
  const [, self] = (await page.table())[0].figures;
  assert.ok((await page.cursor()).figures.endsWith(`, ${self}`), self);
});

test("the zoomed table counts a recursive method only below the zoomed frame", async (t) => {
  const page = await open(t, { event: "wall", search: "Orders.renderSection" });
  await page.click("›");
  await page.type("#search", "Orders.format");
  await page.click("›");
  await page.type("#search", "Orders.");
  // The zoomed frame is called by `render`, and calls none of the application's methods.
  assert.deepEqual(
    (await page.table()).map((it) => [it.name, it.total]),
    [["Orders.format", (await page.cursor()).share]],
  );
});

test("the table can keep to Java, or to the application as the summary does", async (t) => {
  const page = await open(t);
  await page.tab.select("#frames", "application");
  const rows = rowsUnder("application", jprof("report", "orders.jfr", "-e", "cpu"));
  const own = rows.filter((row) => row.at(-1).startsWith("Orders."));
  const table = await page.table();
  // The application is the default package.
  assert.ok(own.length > 0 && table.every((it) => it.name.split(".").length === 2));
  for (const row of own) expectNear(rowNamed(table, row.slice(-1)).self, figure(row[1]), 0.11);

  await page.tab.select("#frames", "java");
  await page.showAll();
  const java = await page.table();
  assert.ok(
    java.some((it) => it.name.startsWith("java.")) && java.every((it) => it.name.includes(".")),
  );
  const self = java.reduce((sum, it) => sum + it.self, 0);
  expectNear(self, report("-e", "cpu").share(has("java.lang.Thread.run")), 0.5);
});

test("in wall, the matched share is that of the graph, also in threads that run no Java", async (t) => {
  const page = await open(t, { event: "wall", state: "all", view: "bottom-up", search: "no Java" });
  expectNear(await matchedShare(page), (await page.stepTo("[threads that run no Java]")).share);
  await page.press("Enter");
  await page.type("#search", "do_futex");
  assert.equal(await page.text("#matched"), "No match in this view");
  await page.press("Escape");
  assert.ok((await page.table()).length > 5);

  await page.click("Flame graph");
  await page.type("#search", "[C2 CompilerThread0]\n");
  await page.press("Escape");
  const table = await page.table();
  const { share } = await page.cursor();
  expectNear(table.find((it) => it.name.includes("compiler_thread_loop")).total, share, 0.05);
  expectNear(
    table.reduce((sum, it) => sum + it.self, 0),
    share,
    0.3,
  );
});

test("the requests are those of --slowest, and one leads to its lock's holder", async (t) => {
  const page = await open(t, { view: "requests" });
  const slowest = jprof("report", "orders.jfr", "--slowest", "20").split("\n").slice(1, 61);
  const traces = await page.texts("#request-list td:nth-child(4) small");
  const causes = await page.texts("#request-list td.cause");
  for (let rank = 0; rank < 20; rank++) {
    assert.ok(slowest[3 * rank].includes(traces[rank].split(" ")[0]), slowest[3 * rank]);
    assert.ok(causes[rank].startsWith(slowest[3 * rank + 2].trim()), causes[rank]);
  }
  assert.deepEqual(
    new Set(await page.texts("#request-list tr:nth-child(-n+2) .request .link")),
    new Set(["POST /restock"]),
  );

  // The ends of the five seconds can cut a restock short, so the payment must lie well within them.
  const routes = await page.texts("#request-list .request .link");
  const starts = (await page.texts("#request-list td.start")).map(Number.parseFloat);
  assert.equal(routes.length, starts.length);
  const row = starts.findIndex((it, row) => routes[row] === "POST /pay" && it > 0.5 && it < 4.2);
  await page.click("POST /pay", `#request-list tbody tr:nth-child(${row + 1})`);
  await page.click("Flame graph");
  const { request } = await page.state();
  report("-e", "wall", "--trace", request, ...NOT_IDLE).expectTotal(await page.total());
  expectNear(Number.parseFloat(await page.text("#took")), (await page.total()) / 1e6, 20);
  assert.equal((await page.texts(".lane-name")).length, 1);
  await page.click("The culprit's stack");
  const thread = (await page.state()).threads.replace("thread:", "");
  report("-e", "lock-holder", "--trace", request, "--thread", `^${thread}$`).expectTotal(
    await page.total(),
  );
  assert.ok((await page.table()).find((it) => it.name === "Orders.restock").total > 90);
  await page.click("The culprit's request");
  assert.match(await page.text("#request-title"), /^POST \/restock took [5-7]\d\d ms/);
});

test("a request that ends while it runs has its last tick", async (t) => {
  const { requests } = json("orders.jfr", "--route", "POST /pay", "--slowest", "8");
  for (const { id } of requests) {
    const page = await open(t, { event: "wall", request: id });
    report("-e", "wall", "--trace", id, ...NOT_IDLE).expectTotal(await page.total());
  }
});

test("a range narrows the list of requests to those that overlap it", async (t) => {
  const page = await open(t, { view: "requests", from: "2", to: "2.2" });
  const [starts, lengths] = await Promise.all(
    [".start", ".took"].map((it) => page.texts(`#request-list td${it}`)),
  );
  assert.ok(starts.length > 10);
  starts.map(Number.parseFloat).forEach((start, row) => {
    assert.ok(
      start <= 2.21 && start + Number.parseFloat(lengths[row]) / 1000 >= 1.99,
      `${start} ${lengths[row]}`,
    );
  });
});

test("a wait in a lane is coloured by its state, and leads to its holder", async (t) => {
  const page = await open(t, { view: "requests", route: "POST /pay" });
  await page.click("POST /pay", "#request-list");
  await page.click("Flame graph");
  const place = await page.place("#lanes canvas", 0.6);
  const colours = await Promise.all(
    [0, 1, 2, 3, 4, 5].map((it) => page.colourAt([place[0] + it, place[1]])),
  );
  assert.ok(colours.includes(await page.colour("--lock")), `${colours}`);
  assert.ok(new Set(colours).size > 1, "the wait has no hatching");
  const lines = (await page.tooltipAt(place)).join("\n");
  assert.match(
    lines,
    /: lock for \d+ ms, in POST \/pay\nat Orders.pay\n.*held by http-exec-\d+\n.*Orders.restock/s,
  );
  await page.tab.mouse.click(...place);
  const waited = await page.total();
  await page.click("Show who held them");
  expectNear((await page.total()) / waited, 1, 0.01);
  assert.match(await page.text("#heading"), /on the holders.*while http-exec-\d+ waited/);
  await page.click("← All requests");
  assert.equal((await page.state()).route, "POST /pay");
});

test("the timeline shows the longest pause at the time that the summary gives", async (t) => {
  const [[, , longest, from]] = rowsUnder(
    "Pauses of the JVM",
    jprof("report", "orders.jfr", "-e", "wall"),
  );
  const start = Number.parseFloat(from) - 0.006;
  const page = await open(t, { window: `${start},${start + 0.012 + longest / 1000}` });
  const found = [];
  for (let across = 0.01; across < 1; across += 0.02)
    found.push((await page.tooltipAt(await page.place("#stalls", across)))[0]);
  const millis = found
    .map((it) => it.match(/^Paused for ([\d.]+) (.)s/))
    .filter(Boolean)
    .map(([, value, unit]) => (unit === "m" ? value : value / 1000));
  expectNear(Math.max(...millis), Number(longest), longest / 100);

  const whole = await open(t);
  expectMillis(await whole.text("#longest-stall"), Number(longest));
  await whole.click("Paused for up to");
  assert.match(await whole.text("#notices"), /Paused for [\d.]+ .s: G1/);
});

/** Checks that each printed change in self has the same figure and verdict in the page's table. */
function expectSameChanges(table, rows) {
  for (const [printed, ...others] of rows) {
    const [change, sign] = rowNamed(table, others.slice(others.indexOf("→") + 2)).figures;
    const tolerance = Math.max(0.002, Math.abs(figure(printed)) / 100);
    expectNear(Number(change.replace(/</, "").replace("−", "-")), figure(printed), tolerance);
    assert.equal(sign[0], printed.endsWith("~") ? "~" : printed.startsWith("+") ? "▲" : "▼");
  }
}

test("a difference of waits agrees with `jprof diff`, with idle time and without", async (t) => {
  jprof("report", "orders.jfr", "--to", "2", "--exclude", "Orders.query", "-o", "early.jfr");
  jprof("report", "orders.jfr", "--from", "2", "-o", "late.jfr");
  for (const options of [
    ["-e", "wall"],
    ["-e", "wall", "--state", "idle,waiting"],
    ["-e", "lock"],
  ]) {
    const args = ["diff", "early.jfr", "late.jfr", ...options];
    const name = `waits${options.join("")}`;
    jprof(...args, "-o", `${name}.html`);
    const page = await Page.open(browser, t, name);
    await page.showAll();
    expectSameChanges(await page.table(), rowsUnder("changes in self", jprof(...args)));
    const isOverprinted = (all) => all.some((it) => it.scrollWidth > it.clientWidth);
    assert.ok(!(await page.tab.$$eval("#methods td:not(.name)", isOverprinted)));
  }
  const text = jprof("diff", "early.jfr", "late.jfr", "-e", "wall");
  const [first] = rowsUnder("changes in application methods", text);
  assert.match(first.join(" "), /^\+[\d.]+ .* Orders.query$/);
});

test("a difference has the changes of `jprof diff`, in words and in colour", async (t) => {
  const page = await Page.open(browser, t, "diff");
  assert.equal(await page.text("#title"), "usual.jfr → regressed.jfr");
  assert.ok(!(await page.isShown("#timeline")));
  await page.showAll();
  const table = await page.table();
  const rows = rowsUnder("changes in self", jprof("diff", "usual.jfr", "regressed.jfr"));
  assert.deepEqual([table[0].name, rows[0].at(-1)], ["Regressing.parse", "Regressing.parse"]);
  expectSameChanges(table, rows);
  assert.equal(await page.text("#table-unit"), "Changes are in cores.");
  const row = await page.descendTo("Regressing.render");
  const fillAt = async (across) =>
    page.colourAt((await page.placeInGraph(row, across)).map((it, axis) => it + 5 * axis));
  assert.match((await page.cursor()).figures, /^[\d.]+ → [\d.]+ cores: −.*, less$/);
  assert.equal(await fillAt(0.15), await page.colour("--less"));
  await page.press("ArrowUp");
  await page.stepTo("Regressing.parse");
  await page.press("Enter");
  assert.equal(await fillAt(0.5), await page.colour("--more"));
});
