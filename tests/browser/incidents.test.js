// Goes from a cold page to each planted culprit, and checks the figures against `report --json`.
// `shop` has two services with no tracing, `orders` has traces, and `rush` has more requests than a
// page lists.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { culpritRow, expectGroups, expectRequest, groupRow, waterfall } from "./causes.js";
import { launch, Page } from "./page.js";
import { expectNear, jprof, json, millisOf, NOT_IDLE, Report } from "./report.js";

const browser = await launch();
after(() => browser.close());

const PEER = process.env.JPROF_TEST_PEER;
const { causes: groups } = json("shop.jfr", "--causes");
const { requests } = json("shop.jfr", "--slowest", "1000");
const open = (t, state) => Page.open(browser, t, "shop", state);

/** Returns the place among the groups of the one whose sentence matches. */
function indexOf(pattern) {
  const index = groups.findIndex((it) => pattern.test(it.text));
  assert.ok(index >= 0, `no ${pattern} in\n${groups.map((it) => it.text).join("\n")}`);
  return index;
}

test("a recording with slow requests opens on the groups of --causes, each marked at its time", async (t) => {
  const page = await open(t);
  await expectGroups(page, groups);
  assert.equal((await page.texts(".cause-name")).length, groups.length);

  const starts = (await page.texts("#cause-list td.start")).map(Number.parseFloat);
  const length = Number((await page.text("#when")).match(/for ([\d.]+) s/)[1]);
  const index = indexOf(/a lock/);
  const canvas = `#cause-lanes .track:nth-child(${index + 1}) canvas`;
  const [during, later] = [0.25, 1].map((it) => (starts[index] + it) / length);
  const [x, y] = await page.place(canvas, during);
  const colours = await Promise.all([0, 1, 2, 3].map((it) => page.colourAt([x + it, y])));
  assert.ok(colours.includes(await page.colour("--lock")), `${colours}`);
  assert.equal((await page.tooltipAt([x, y]))[1], groups[index].text);
  assert.equal((await page.tooltipAt(await page.place(canvas, later))).length, 1);
  await page.tab.mouse.click(x, y);
  assert.deepEqual([await page.view(), await page.count()], ["Requests", 3]);
});

for (const [what, pattern, count, method] of [
  ["lock", /a lock \(Checkout\$Prices\)/, 3, "Checkout$Prices.reloadAll"],
  ["semaphore", /permit of a semaphore/, 2, "Checkout.printAllOrders"],
  ["executor", /free thread of the executor/, 1, "Warehouse.sendNewsletter"],
]) {
  test(`with no trace, two clicks lead to the request that had the ${what}`, async (t) => {
    const page = await open(t);
    const index = indexOf(pattern);
    await page.click(`${count} request`, groupRow(index));
    assert.equal((await page.texts("#request-list tbody tr")).length, count);
    await page.click("The culprit's request", "#group");
    const { request } = await page.state();
    const culprit = requests.find((it) => it.id === request);
    assert.equal(culprit.causes[0].method, method);
    expectNear(culprit.causes[0].ms, 700, 70);
    await expectRequest(page, culprit);

    await page.click("← Requests with this cause");
    await page.click("The worst took", "#group");
    await expectRequest(page, groups[index].example);
    const rows = await waterfall(page);
    const beneath = rows.findIndex((it) => it.isCulprit && it.text.includes(method));
    const wait = rows.findLast((it, index) => index < beneath && !it.isCulprit);
    assert.match(rows[beneath].text, /which was sleeping\. Meanwhile: [\d.]+ ms waiting/);
    assert.equal(wait.who === "no thread", what === "executor");
    const { ms } = groups[index].example.causes[0];
    expectNear(Number.parseFloat(wait.text), ms, ms / 20);
    expectNear(wait.right - wait.left, ms / groups[index].example.duration_ms, 0.05);
    expectNear(rows[beneath].right, wait.right, 0.05);

    await page.click("The culprit's stack", await culpritRow(page, method));
    assert.ok((await page.table()).find((it) => it.name === method).total > 90);
  });
}

test("a wait for a peer or a file has its resource in the path, and a filter of its own", async (t) => {
  for (const [menu, method] of [
    ["#peer", "Warehouse.askSupplier"],
    ["#file", "Warehouse.scanLabel"],
  ]) {
    const page = await open(t);
    const { resource, example } = groups[indexOf(new RegExp(method))];
    assert.ok(menu === "#peer" ? resource === PEER : resource.endsWith("/scanner"), resource);
    await page.tab.select(menu, resource);
    assert.deepEqual(await page.texts("#cause-list .sentence"), [
      groups[indexOf(new RegExp(method))].text,
    ]);
    await page.click("Flame graph");
    expectNear((await page.total()) / 1e6, example.causes[0].ms, 10);
    await page.click("Requests");
    await page.click("Warehouse.serve", "#request-list");
    await expectRequest(page, example);
    assert.ok((await waterfall(page)).some((it) => it.text.includes(`, for ${resource}`)));
  }
});

test("a throttled request shows its limit and who used the quota", async (t) => {
  const page = await open(t);
  const index = indexOf(/Was throttled/);
  assert.equal(groups[index].culprits[0].method, "Warehouse.countStock");
  expectNear(groups[index].ms / groups[index].example.duration_ms, 0.75, 0.15);
  await page.click("The worst took", groupRow(index));
  await expectRequest(page, groups[index].example);
  const rows = await waterfall(page);
  const stalled = rows.findIndex(
    (it) => it.who === "all threads" && /throttled, in \d+ parts/.test(it.text),
  );
  expectNear(Number.parseFloat(rows[stalled].text), groups[index].ms, groups[index].ms / 10);
  assert.match(rows[stalled + 1].text, /ms due to .* in Warehouse.countStock/);
});

test("the path has the rows of --trace", async (t) => {
  for (const { example } of groups) {
    const page = await open(t, { view: "path", request: example.id });
    const story = jprof("report", "shop.jfr", "--trace", example.id).split("what it did\n")[1];
    const printed = [...story.matchAll(/^ +[\d.]+ +([\d.]+) {2}(\S+) +\[(.*?)\] (.*)$/gm)];
    const rows = (await waterfall(page)).filter((it) => !it.isCulprit);
    assert.equal(rows.flatMap((it) => it.titles).length, printed.length);
    for (const [, millis, state, thread, text] of printed) {
      const words = [state, text.replace(/ \(\w+ [\d.]+ ms, .*/, "")];
      const alike = rows.filter(
        (it) => it.who === thread && words.every((word) => it.text.includes(word)),
      );
      const lengths = alike.flatMap((it) => it.titles).map(millisOf);
      assert.ok(
        lengths.some((it) => Math.abs(it - millis) <= millis / 100),
        `${millis} ms ${text}`,
      );
    }
  }
});

test("a service's filter applies to the groups, the requests, the graph and the stalls", async (t) => {
  const page = await open(t);
  assert.match(await page.text(groupRow(indexOf(/a lock/))), /It hit Checkout.serve in till\./);
  assert.match(await page.text("#longest-stall"), /^Throttled for up to/);
  await page.tab.select("#service", "till");
  await expectGroups(page, json("shop.jfr", "--causes", "--service", "till").causes);
  await page.click("Requests");
  assert.equal(await page.count(), requests.filter((it) => it.service === "till").length);
  await page.click("Flame graph");
  new Report("shop.jfr", "-e", "wall", "--service", "till", ...NOT_IDLE).expectTotal(
    await page.total(),
  );
  await page.type("#from", "0\n");
  assert.doesNotMatch(await page.text("#notices"), /Throttled/);
});

test("a cause's filter keeps the graph to its requests", async (t) => {
  const page = await open(t);
  const index = indexOf(/a lock/);
  await page.click("3 requests", groupRow(index));
  await page.click("Flame graph");
  await page.tab.select("#state", "lock");
  expectNear((await page.total()) / 1e6, groups[index].ms, 20);
  assert.match(await page.text("#heading"), /with the cause “lock: Checkout\$Prices”/);
  await page.click("Slow requests");
  await page.click("Clear filters");
  await expectGroups(page, groups);
});

test("with traces, the group of the payments leads to the restock that held their lock", async (t) => {
  const page = await Page.open(browser, t, "orders");
  const { causes } = json("orders.jfr", "--causes");
  await expectGroups(page, causes);
  const index = causes.findIndex((it) => it.kind === "lock");
  await page.click(`${causes[index].count} request`, groupRow(index));
  await page.click("The culprit's request", "#group");
  const title = await page.text("#request-title");
  assert.ok(
    title.startsWith("POST /restock") && title.includes(causes[index].culprits[0].trace_id),
  );
});

test("merged files keep their groups, and say what their gap and their limit leave out", async (t) => {
  const files = ["shop.jfr", "rush.jfr"];
  jprof("report", ...files, "-o", "merged.html");
  const page = await Page.open(browser, t, "merged");
  const { causes } = json(...files, "--causes");
  await expectGroups(page, causes);
  assert.match(await page.text("#cause-note"), /lists the 1000 slowest requests/);
  const index = causes.findIndex((it) => it.culprits[0]?.route === "POST /restock");
  await page.click(`${causes[index].count} request`, groupRow(index));
  assert.equal(await page.count(), causes[index].count);

  await page.click("Clear filters");
  await page.showAll("#request-list");
  const listed = (await page.texts("#request-list .request small")).join();
  const all = json(...files, "--slowest", "10000").requests;
  assert.ok(all.slice(0, 1000).every((it) => listed.includes(it.trace_id ?? it.id)));
  const { trace_id: lacking } = all.find((it) => it.trace_id && !listed.includes(it.trace_id));
  await page.paste(lacking);
  const command = await page.text("#notices code");
  assert.equal(command, `jprof report shop.jfr rush.jfr --trace ${lacking}`);
  assert.match(jprof(...command.split(" ").slice(1)), /Took [\d.]+ ms/);

  const first = await open(t);
  const gap = Number((await first.text("#when")).match(/for ([\d.]+) s/)[1]) + 0.1;
  const inGap = await Page.open(browser, t, "merged", { view: "causes", from: gap, to: gap + 0.1 });
  assert.match(await inGap.text("#notices"), /Nothing was recorded in this range/);
  assert.equal(await inGap.count(), 0);
});

test("a page of one trace opens on its path, and still names its culprit", async (t) => {
  const { example } = json("orders.jfr", "--causes").causes.find((it) => it.kind === "lock");
  jprof("report", "orders.jfr", "--trace", example.trace_id, "-o", "one.html");
  const page = await Page.open(browser, t, "one");
  assert.equal(await page.view(), "Path");
  await expectRequest(page, example);
  const [culprit] = example.causes[0].culprits;
  assert.equal(
    await page.text(`${await culpritRow(page, "Orders.restock")} code`),
    `jprof report orders.jfr --trace ${culprit.request}`,
  );
  await page.click("Flame graph");
  expectNear((await page.total()) / 1e6, example.duration_ms, 20);
});

test("a page of one route names its culprit, and links only to the stacks that it has", async (t) => {
  const options = ["orders.jfr", "--route", "POST /pay"];
  jprof("report", ...options, "-o", "route.html");
  const page = await Page.open(browser, t, "route");
  await expectGroups(page, json(...options, "--causes").causes);
  assert.match(await page.text(`${groupRow(0)} code`), /^jprof report orders.jfr --trace/);
  await page.click("The culprit's stack");
  assert.ok((await page.table()).find((it) => it.name === "Orders.restock").total > 90);
});

test("a page of a range has whole requests, as --causes has for that range", async (t) => {
  const cold = await open(t);
  const start = Number.parseFloat(await cold.text(`${groupRow(indexOf(/a lock/))} .start`));
  const range = ["--from", `${(start + 0.2).toFixed(2)}`, "--to", `${(start + 0.3).toFixed(2)}`];
  jprof("report", "shop.jfr", ...range, "-o", "moment.html");
  await expectGroups(
    await Page.open(browser, t, "moment"),
    json("shop.jfr", ...range, "--causes").causes,
  );
});
