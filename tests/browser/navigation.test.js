// Tests the ways between the views of a recording of `Orders`: what they keep, show and focus.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { culpritRow, expectRequest } from "./causes.js";
import { launch, Page } from "./page.js";
import { json } from "./report.js";

const browser = await launch();
after(() => browser.close());

const open = (t, state, width) => Page.open(browser, t, "orders", state, width);
const { example: payment } = json("orders.jfr", "--causes").causes.find((it) => it.kind === "lock");

test("a pasted id opens its request from any view, and Back returns there", async (t) => {
  const { id, trace_id: trace } = payment;
  const page = await open(t);
  for (const [view, text] of [
    ["Slow requests", trace],
    ["Requests", ` ${trace.toUpperCase()} `],
    ["Flame graph", `00-${trace}-00f067aa0ba902b7-01`],
    ["Bottom-up", `traceparent: 00-${trace}-00f067aa0ba902b7-00`],
    ["Callers and callees", id],
  ]) {
    await page.click(view, "#views");
    await page.paste(text);
    assert.equal(await page.view(), "Path");
    await expectRequest(page, payment);
    await page.click("←");
    assert.equal(await page.view(), view);
  }
  await page.paste("0af7651916cd43dd8448eb211c80319c");
  assert.match(
    await page.text("#notices"),
    /lacks the request.*jprof report \S*orders.jfr --trace 0af7/,
  );
});

test("a value of the logging context opens a request, and a missing one keeps its spelling in the command", async (t) => {
  const page = await open(t, { view: "path", request: "south" });
  assert.ok((await page.text("#request-title")).endsWith("tenant=south"));
  const uuid = "550e8400-e29b-41d4-a716-446655440000";
  await page.paste(`"${uuid}",`);
  assert.ok((await page.text("#notices code")).endsWith(`orders.jfr --trace ${uuid}`));
});

test("a search that only requests match leads to them", async (t) => {
  const page = await open(t, { event: "cpu", search: "POST /restock" });
  await page.click("List");
  const names = new Set(await page.texts("#request-list .request .link"));
  assert.deepEqual(names, new Set(["POST /restock", "POST /pay"]));
});

test("a request has none of the list's filters, and leaving it restores them and the focus", async (t) => {
  const state = {
    event: "wall",
    view: "requests",
    route: "POST /pay",
    state: "lock",
    from: "0.5",
    to: "4.5",
  };
  const page = await open(t, state);
  const before = await page.texts("#request-list tbody tr");
  for (const leave of [
    async () => [await page.click("← Its path"), await page.click("← All requests")],
    () => page.click("Requests", "#views"),
  ]) {
    await page.click("POST /pay", "#request-list tbody tr:nth-child(2)");
    assert.deepEqual([await page.texts("select.set"), await page.focused()], [[], "request"]);
    await page.click("The culprit's stack");
    assert.equal(await page.tab.$eval("select.set", (it) => it.id), "threads");
    await leave();
    assert.deepEqual(
      [await page.state(), await page.texts("#request-list tbody tr")],
      [state, before],
    );
  }
  await page.click("POST /pay", "#request-list tbody tr:nth-child(2)");
  await page.press("Escape");
  assert.ok(await page.tab.$("#request-list tbody tr:nth-child(2):focus-within"));
});

test("the way from a request to its culprit's leads back step by step", async (t) => {
  const page = await open(t, { view: "path", request: payment.id });
  await page.click("The culprit's request", await culpritRow(page, "Orders.restock"));
  assert.match(await page.text("#request-title"), /^POST \/restock/);
  await page.click("Its stack");
  assert.match(await page.text("#heading"), /on http-exec-\d+, in this request, from/);
  await page.click("← Its path");
  await page.click("← The request before");
  await expectRequest(page, payment);
});

test("each graph keeps its zoom while another view is shown", async (t) => {
  const page = await open(t, { event: "wall" });
  await page.descendTo("Orders.browse");
  await page.press("Enter");
  await page.click("Bottom-up");
  await page.stepTo("jdk.internal.misc.Unsafe.park");
  await page.press("Enter");
  for (const view of ["Requests", "Callers and callees"]) await page.click(view, "#views");
  await page.click("Flame graph");
  assert.equal((await page.cursor()).name, "Orders.browse");
  await page.click("Bottom-up");
  assert.equal((await page.cursor()).name, "jdk.internal.misc.Unsafe.park");
});

test("a state in the legend moves to an event that has it, and an event drops a state that it lacks", async (t) => {
  const page = await open(t, { event: "cpu" });
  await page.click("lock", "#states");
  assert.match(await page.text("#heading"), /^[1-9].* of wall-clock time.*in the state lock/);
  await page.click("cpu", "#events");
  assert.deepEqual(await page.state(), { event: "cpu" });
});

test("a range or a link that selects nothing is explained", async (t) => {
  const page = await open(t, { event: "wall", from: "3", to: "1" });
  assert.match(await page.text("#notices"), /ends before it begins/);
  await page.click("Swap its ends");
  assert.ok((await page.total()) > 0 && (await page.focused()) === "graph");
  for (const [state, where, pattern] of [
    [
      { from: "70", to: "80" },
      "#notices",
      /outside the recording, which is from 0.00 s to 5.0\d s/,
    ],
    [{ view: "method", method: "Orders.gone" }, "#empty", /no method “Orders.gone”/],
    [{ event: "survivor" }, "#notices", /no event “survivor”/],
    [{ zoom: "abc" }, "#notices", /zoomed frame has no sample/],
    [{ route: "GET /gone" }, "select.set", /GET \/gone$/],
  ]) {
    assert.match(await (await open(t, state)).text(where), pattern);
  }
});

test("no control moves when a filter or a zoom comes or goes, and the focus stays", async (t) => {
  const page = await open(t, { event: "wall" });
  const places = () =>
    page.tab.$$eval(
      "header :is(button, select), nav :is(button, input), #zoom-out, #from, #graph",
      (all) =>
        all.map((it) =>
          [it.id, it.offsetLeft, it.getBoundingClientRect().top, it.offsetWidth].join(),
        ),
    );
  const before = await places();
  await page.descendTo("Orders.browse");
  await page.press("Enter");
  await page.drag("#activity", 0.1, 0.9);
  await page.tab.select("#context", "tenant=south");
  await page.type("#search", "query");
  assert.deepEqual(await places(), before);
  for (const [text, id] of [
    ["Reset zoom", "reset"],
    ["Clear filters", "clear"],
  ]) {
    await page.click(text);
    assert.deepEqual([await page.focused(), await places()], [id, before]);
  }
});

test("a double click zooms once", async (t) => {
  const page = await open(t, { event: "wall", state: "all" });
  const row = await page.descendTo("java.lang.Thread.run");
  const place = await page.placeInGraph(row, 0.995);
  const [name] = await page.tooltipAt(place);
  await page.tab.mouse.click(...place, { count: 2 });
  assert.equal((await page.cursor()).name, name);
  const list = await open(t);
  await list.tab.mouse.click(...(await list.place("#cause-list td.took", 0.5)), { count: 2 });
  assert.equal(await list.view(), "Requests");
});

test("in a narrow window, what a click opens is in sight", async (t) => {
  const page = await open(t, { event: "wall", view: "requests" }, 500);
  const isInSight = (selector) =>
    page.tab.$eval(selector, (it) => {
      const { top } = it.getBoundingClientRect();
      return top > -1 && top < innerHeight * 0.75;
    });
  await page.click("", "#request-list tbody tr:nth-child(40)");
  assert.ok(await isInSight("#request"));
  await page.click("← All requests");
  assert.ok(await isInSight("#request-list tbody tr:nth-child(40)"));
  await page.click("Flame graph");
  await page.click("", "#methods tbody tr:nth-child(12)");
  assert.ok(await isInSight("#graph"));
});
