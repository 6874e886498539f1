// Tests pages whose names look like markup, pages that lack times or samples, and broken files.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { FOLDER, launch, Page } from "./page.js";
import { jprof } from "./report.js";

const browser = await launch();
after(() => browser.close());

async function expectNoMarkup(page) {
  assert.equal((await page.tab.$$("img, b")).length, 0);
  assert.equal((await page.tab.$$("script")).length, 2);
}

test("names that are markup stay text, in the URL too", async (t) => {
  const method = "<img src=x onerror=alert(1)>.run";
  const thread = "</option><b onclick=alert(4)>";
  const first = await Page.open(browser, t, "markup");
  const row = await first.descendTo(method);
  assert.match((await first.hover(row))[3], /^<\/script><script>alert\(2\)<\/script>/);
  assert.match(await first.text("#methods"), /"'&amp`\$\{alert\(3\)\}`\ufffd/);
  await first.click(thread, "#lanes");
  await first.click(method, "#methods");
  const page = await Page.open(browser, t, "markup", await first.state());
  assert.ok((await page.text("#heading")).includes(`on ${thread}`));
  assert.equal((await page.cursor()).name, method);
  await expectNoMarkup(page);
});

test("routes and context values that are markup stay text", async (t) => {
  const route = "<img src=x onerror=alert(5)>&view=#%41+'\"";
  const context = "tenant=<b onclick=alert(6)>=&#%";
  const page = await Page.open(browser, t, "orders", { event: "wall", view: "requests" });
  await page.tab.select("#route", route);
  await page.tab.select("#context", context);
  await page.tab.reload();
  await page.waitFor("#page");
  assert.ok((await page.text("#heading")).endsWith(`, for ${route}, with ${context}.`));
  assert.deepEqual(new Set(await page.texts("#request-list .request .link")), new Set([route]));
  await page.click(route, "#request-list");
  assert.ok((await page.text("#request-title")).startsWith(route));
  await expectNoMarkup(page);
});

test("a file without time or requests lacks those views", async (t) => {
  jprof("report", "orders.jfr", "-o", "totals.pb.gz");
  jprof("report", "totals.pb.gz", "-o", "totals.html");
  const page = await Page.open(browser, t, "totals", {
    event: "wall",
    route: "POST /pay",
    view: "requests",
    from: "1",
  });
  assert.deepEqual(await page.texts("#views button"), [
    "Flame graph",
    "Bottom-up",
    "Callers and callees",
  ]);
  assert.ok(!(await page.isShown("#timeline")) && (await page.isShown("#graph")));
  assert.match(await page.tab.title(), /^totals.pb.gz · wall/);
  const timed = await Page.open(browser, t, "orders", { event: "wall", route: "POST /pay" });
  assert.equal(await page.total(), await timed.total());
});

test("a page of a part counts its times from the start of the whole", async (t) => {
  jprof("report", "orders.jfr", "--from", "1", "--to", "3", "-o", "part.html");
  const state = { event: "alloc", from: "1.5", to: "2.5" };
  const [part, whole] = [
    await Page.open(browser, t, "part", state),
    await Page.open(browser, t, "orders", state),
  ];
  assert.equal(await part.total(), await whole.total());
  assert.match(await part.text("#notes"), /only the samples that passed the filters/);
});

test("a profile without samples says so", async (t) => {
  const page = await Page.open(browser, t, "idle");
  assert.match(await page.text("#empty"), /No thread was running/);
});

test("a file that is cut short or damaged says so", async (t) => {
  const whole = readFileSync(`${FOLDER}/markup.html`, "utf8");
  const data = whole.indexOf('text/plain">') + 12;
  const scripts = whole.indexOf('<script type="module">');
  for (const end of [
    whole.indexOf("<style>") + 100,
    data - 500,
    data + 101,
    scripts,
    scripts + 5000,
  ]) {
    writeFileSync(`${FOLDER}/cut.html`, whole.slice(0, end));
    await (await Page.load(browser, t, "cut")).waitFor("body", /^This file is cut short/);
  }
  for (const junk of ["AAAA", "!"]) {
    writeFileSync(
      `${FOLDER}/damaged.html`,
      whole.slice(0, data + 40) + junk + whole.slice(data + 44),
    );
    const page = await Page.load(browser, t, "damaged");
    await page.waitFor("#status", /This file is damaged/);
    // Firefox reports such a stream itself, although the page has caught the error.
    if (/ReadableStream/.test(page.problems[0])) page.problems.shift();
  }
});

test("threads of one name in two processes are told apart", async (t) => {
  jprof("report", "usual.jfr", "regressed.jfr", "-o", "two.html");
  const page = await Page.open(browser, t, "two");
  const all = await page.total();
  const [first, second] = await page.texts(".lane-name");
  assert.equal(first.split(",")[0], second.split(",")[0]);
  await page.click(first, "#lanes");
  const one = await page.total();
  await page.click(second, "#lanes");
  assert.ok(one < 0.9 * all && one + (await page.total()) <= all);
});

test("lost samples are reported for the selected range, and marked in the timeline", async (t) => {
  jprof("report", "lossy.jfr.gz", "-o", "lossy.html");
  const page = await Page.open(browser, t, "lossy");
  assert.match(await page.text("#notices"), /30\.5% of the samples \(\d+\) were lost/);
  const [before, during] = await Promise.all(
    [0.3, 0.8].map((it) => page.place("#activity", it, 0.04)),
  );
  assert.equal(await page.colourAt(during), await page.colour("--lost"));
  assert.notEqual(await page.colourAt(before), await page.colour("--lost"));
  assert.match((await page.tooltipAt(during)).join(), /got lost here/);

  await page.type("#to", "8\n");
  assert.doesNotMatch(await page.text("#notices"), /lost/);
  await page.type("#to", "12\n");
  const [, count] = jprof("report", "lossy.jfr.gz", "--to", "12").match(/samples \((\d+)\)/);
  assert.ok((await page.text("#notices")).includes(`${count} samples got lost`));
});

test("a difference does not take lost samples for a change", async (t) => {
  jprof("report", "lossy.jfr.gz", "--to", "8", "-o", "whole.jfr");
  jprof("report", "lossy.jfr.gz", "--from", "12", "--to", "15", "-o", "lacking.jfr");
  jprof("diff", "whole.jfr", "lacking.jfr", "-o", "lacking.html");
  const page = await Page.open(browser, t, "lacking");
  assert.match(await page.text("#notices"), /After, [\d.]+% of the samples \(\d+\) were lost/);
  assert.match(await page.text("#heading"), /what was lost can explain the difference/);
  const spin = (await page.table()).find((it) => it.name === "Deep.spin");
  assert.deepEqual(spin.figures, ["", "?", "", "?"]);
});
