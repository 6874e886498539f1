// Tests the keys, the URL, the themes and narrow windows, on a recording of `Orders`.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, Page } from "./page.js";

const browser = await launch();
after(() => browser.close());

const open = (t, state, width) =>
  Page.open(browser, t, "orders", { event: "cpu", ...state }, width);
const everything = async (page) => [
  await page.texts("#heading, #matched, #cursor, #methods, .lane-name"),
  await page.state(),
];

test("the title names the process and the event", async (t) => {
  const page = await open(t, { event: "wall" });
  assert.match(await page.tab.title(), /^Orders \(pid \d+\) · wall · \d+ \w+ \d{4}/);
});

test("a reload, Back and a link all give the same view", async (t) => {
  const page = await open(t);
  const steps = [
    () => page.click("wall", "#events"),
    () => page.drag("#activity", 0.1, 0.9),
    () => page.click("Zoom to range"),
    () => page.click("▸"),
    () => page.type("#search", "query"),
    () => page.press("Enter"),
    () => page.click("Total"),
    () => page.click("Callers and callees"),
  ];
  const seen = [];
  for (const step of steps) {
    seen.push(await everything(page));
    await step();
  }
  const last = await everything(page);
  assert.deepEqual(await everything(await open(t, await page.state())), last);
  await page.tab.bringToFront();
  await page.tab.reload();
  await page.waitFor("#page");
  assert.deepEqual(await everything(page), last);
  for (const earlier of seen.reverse()) {
    await page.goBack();
    assert.deepEqual(await everything(page), earlier);
  }
});

test("the page still works when every value in its URL is invalid", async (t) => {
  const keys =
    "event view service threads state route context peer file cause request back waiters waitingIn from to window lanes zoom graphZoom method order frames theme";
  for (const [value, view] of [
    ["1e999", ""],
    ["<b>", "method"],
    ["-5,-5", "requests"],
    ["__proto__", "bottom-up"],
    ["back=back", "causes"],
    ["%", "path"],
  ]) {
    const page = await open(t, {
      ...Object.fromEntries(keys.split(" ").map((it) => [it, value])),
      view,
    });
    await page.click("Clear filters");
    await page.click("Flame graph");
    assert.ok((await page.total()) > 0);
  }
});

test("the pointer and the keys zoom, and a reset goes back to the top", async (t) => {
  const page = await open(t, { event: "alloc" });
  const row = await page.descendTo("Orders.browse");
  assert.notEqual((await page.hover(row, 0.995))[0], "Orders.browse");
  await page.tab.mouse.click(...(await page.placeInGraph(row, 0.1)));
  assert.equal((await page.hover(row, 0.99))[0], "Orders.browse");
  // A low window makes the graph scroll, however shallow this recording's stacks are.
  await page.tab.setViewport({ width: 1400, height: 650 });
  await page.tab.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => setTimeout(done))),
  );
  await page.press(...Array(11).fill("ArrowDown"), "Enter");
  const scrolled = () => page.tab.$eval("#graph", (it) => it.scrollTop);
  assert.equal((await page.state()).zoom.split(".").length, row + 11);
  assert.ok((await scrolled()) > 0);
  await page.press("Escape");
  assert.deepEqual([await scrolled(), await page.state()], [0, { event: "alloc" }]);
});

test("Esc in the search box clears it, and keeps the zoom", async (t) => {
  const page = await open(t);
  await page.descendTo("Orders.browse");
  await page.press("Enter", "/", "p", "b");
  const { zoom, search } = await page.state();
  assert.equal(search, "pb");
  await page.press("Escape");
  assert.deepEqual(await page.state(), { event: "cpu", zoom });
  assert.equal(await page.tab.evaluate(() => document.activeElement.id), "graph");
});

test("a match under a pixel wide is marked, and Enter cycles through all matches from the largest", async (t) => {
  const page = await open(t, { event: "wall", state: "all", search: "Orders.format" });
  await page.type("#search", "Integer.toString");
  const isMarked = await page.tab.$eval("#graph canvas", (canvas) => {
    const copy = new OffscreenCanvas(canvas.width, 1).getContext("2d");
    copy.drawImage(canvas, 0, -2);
    return copy.getImageData(0, 0, canvas.width, 1).data.some(Boolean);
  });
  assert.ok(isMarked && Number((await page.text("#matched")).match(/([\d.]+)%/)[1]) < 1);
  await page.type("#search", "Orders.query");
  const [visited, shares] = [[], []];
  for (let step = 0; step < 5; step++) {
    await page.press("Enter");
    assert.equal((await page.cursor()).name, "Orders.query");
    assert.ok((await page.text("#matched")).startsWith(`${(step % 4) + 1} of 4. Matched`));
    visited.push((await page.state()).zoom);
    shares.push((await page.cursor()).share);
  }
  assert.ok(
    shares.slice(1, 4).every((share, index) => share <= shares[index]),
    `${shares}`,
  );
  assert.deepEqual([new Set(visited).size, visited[4]], [4, visited[0]]);
  await page.click("‹");
  assert.equal((await page.state()).zoom, visited[3]);
});

test("a pattern that backtracks without end times out, and the page responds meanwhile", async (t) => {
  const page = await open(t, { regex: "on", search: "^(.*)*(.*)*(.*)*\\1\\2\\3!!$" });
  await page.click("wall", "#events");
  assert.match(await page.text("#heading"), /wall-clock/);
  await page.waitFor("#matched", /takes too long/);
  await page.type("#search", "(");
  assert.match(await page.text("#matched"), /no regular expression/);
});

test("the table drops only the package from a name, and Show more reaches every row", async (t) => {
  const page = await open(t, { event: "alloc" });
  const shown = Object.fromEntries((await page.table()).map((it) => [it.name, it.shown]));
  assert.deepEqual(
    ["java.lang.String", "java.lang.Object[]", "byte[]", "java.lang.Integer.toString"].map(
      (it) => shown[it],
    ),
    ["String", "Object[]", "byte[]", "Integer.toString"],
  );
  assert.equal(await page.text("#scope"), "Methods and classes");
  await page.click("cpu", "#events");
  const [, count] = (await page.text("#methods caption")).match(/^100 of (\d+) methods/);
  await page.showAll();
  assert.equal((await page.table()).length, Number(count));
});

test("colours follow the legend, in light and dark", async (t) => {
  const page = await open(t, { theme: "light" });
  const fills = [];
  for (const _ of ["light", "dark"]) {
    const [x, y] = await page.placeInGraph(1, 0.3);
    assert.deepEqual(
      (await page.hover(1, 0.3)).slice(0, 3).filter((_, line) => line !== 1),
      ["java.lang.Thread.run", "interpreted"],
    );
    fills.push(await page.colourAt([x, y - 8]));
    assert.equal(
      fills.at(-1),
      await page.tab.$eval("#legend li", (it) => getComputedStyle(it).backgroundColor),
    );
    await page.click("Dark");
  }
  assert.notEqual(fills[0], fills[1]);
});

test("no figure is clipped, and a narrow window needs no sideways scrolling", async (t) => {
  for (const [width, view] of [
    [1400, ""],
    [500, ""],
    [500, "requests"],
    [500, "causes"],
  ]) {
    const page = await open(t, { event: "wall", order: "total", view }, width);
    const clipped = await page.tab.$$eval("html, td:not(.name), .list", (all) =>
      all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.textContent.slice(0, 40)),
    );
    assert.deepEqual(clipped, []);
  }
});

test("a long name leaves the figures on the status line", async (t) => {
  const page = await open(t, { event: "wall" }, 400);
  await page.descendTo("java.util.concurrent.ThreadPoolExecutor$Worker.run");
  const [name, figures] = await page.tab.$$eval("#cursor span", (all) =>
    all.map((it) => ({
      isWhole: it.scrollWidth <= it.clientWidth,
      isInside:
        it.getBoundingClientRect().right <= it.parentElement.getBoundingClientRect().right + 1,
    })),
  );
  assert.deepEqual([name.isWhole, figures], [false, { isWhole: true, isInside: true }]);
});
