// Run by `tests/e2e/flame_graph.rs`, which records the pages, each with its collapsed stacks.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

const ROW_HEIGHT = 18;
const folder = process.env.JPROF_TEST_PAGES;
const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Fails the test on any error, dialog or request to the network. */
async function open(t, name, colorScheme = "light") {
  const page = await browser.newPage({ colorScheme, viewport: { width: 1280, height: 800 } });
  const surprises = [];
  page.on("pageerror", (error) => surprises.push(error));
  page.on("console", (message) => surprises.push(message.text()));
  page.on("dialog", (dialog) => surprises.push(dialog.message()) && dialog.dismiss());
  page.on("request", (it) => /^(file|data|blob):/.test(it.url()) || surprises.push(it.url()));
  t.after(() => assert.deepEqual(surprises, []));
  await page.goto(`file://${folder}/${name}.html`);
  await page.getByText(/\d+ samples (in|at)/).waitFor();
  return page;
}

/** The share of samples whose collapsed stack passes, as the page words it. */
function share(name, passes) {
  const lines = readFileSync(`${folder}/${name}.collapsed`, "utf8").trim().split("\n");
  const count = (all) => all.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
  return `${((100 * count(lines.filter(passes))) / count(lines)).toFixed(2)}%`;
}

function at(row, x = 5) {
  return { position: { x, y: row * ROW_HEIGHT + 9 } };
}

async function hover(page, row, x) {
  await page.locator("canvas").hover(at(row, x));
  return page.locator("#tooltip div").allTextContents();
}

async function rowOf(page, name) {
  for (let row = 1; row < 12; row++) {
    if ((await hover(page, row))[0] === name) return row;
  }
  assert.fail(`no ${name}`);
}

function colourAt(page, row) {
  return page.locator("canvas").evaluate(
    (canvas, y) => {
      // Chromium warns of repeated reads from one canvas.
      const copy = new OffscreenCanvas(1, 1).getContext("2d");
      copy.drawImage(canvas, -1, -y);
      const [red, green, blue] = copy.getImageData(0, 0, 1, 1).data;
      return `rgb(${red}, ${green}, ${blue})`;
    },
    row * ROW_HEIGHT + 1,
  );
}

function legendColour(page, kind) {
  const entry = page.locator("#legend").getByText(kind, { exact: true });
  return entry.evaluate((it) => getComputedStyle(it).backgroundColor);
}

test("hovering gives the share, the kind, the file and the line", async (t) => {
  const page = await open(t, "split");
  const row = await rowOf(page, "Split.round");
  const [, samples, , place] = await hover(page, row);
  assert.ok(samples.includes(share("split", (line) => line.includes("Split.round"))), samples);
  assert.ok(place.startsWith(`Split.java:${process.env.JPROF_TEST_LINE} `), place);
  assert.equal((await hover(page, row + 1))[0], "Split.sixty");
});

test("colours follow the legend, in light and dark", async (t) => {
  const colours = [];
  for (const scheme of ["light", "dark"]) {
    const page = await open(t, "split", scheme);
    const legend = await page.locator("#legend li").allTextContents();
    assert.deepEqual(legend, ["interpreted", "C1", "C2", "inlined", "stub", "native", "kernel"]);
    assert.equal(await colourAt(page, 1), await legendColour(page, "interpreted"));
    const row = await rowOf(page, "Split.scramble");
    assert.equal(await colourAt(page, row), await legendColour(page, "inlined"));
    colours.push(await colourAt(page, row));
    await page.getByRole("button", { name: "Dark" }).click();
    colours.push(await colourAt(page, row));
  }
  assert.notEqual(colours[0], colours[1]);
  assert.deepEqual(colours.slice(2), [colours[1], colours[0]]);
});

test("a click zooms in, and Escape out", async (t) => {
  const page = await open(t, "split");
  const row = await rowOf(page, "Split.sixty");
  const farRight = (await page.locator("canvas").boundingBox()).width * 0.75;
  assert.equal((await hover(page, row, farRight))[0], "Split.thirty");
  await page.locator("canvas").click(at(row));
  assert.equal((await hover(page, row, farRight))[0], "Split.sixty");
  await page.keyboard.press("Escape");
  assert.equal((await hover(page, row, farRight - 1))[0], "Split.thirty");
});

test("a search marks frames, and gives their share", async (t) => {
  const page = await open(t, "split");
  const row = await rowOf(page, "Split.sixty");
  const unmarked = await colourAt(page, row);
  for (const [query, pattern] of [
    ["SIXTY", /sixty/],
    ["\\.(ten|thirty)$", /\.(ten|thirty)\b/],
    ["Split.", /Split./i],
    ["(", /\(/],
  ]) {
    await page.getByLabel("Search").fill(query);
    const expected = share("split", (line) =>
      line
        .replace(/ \d+$/, "")
        .split(";")
        .some((frame) => pattern.test(frame)),
    );
    assert.equal(await page.locator("#matched").textContent(), `Matched: ${expected}`);
    assert.equal((await colourAt(page, row)) !== unmarked, pattern.test("Split.sixty"));
  }
});

test("bottom-up and the table begin with the method that was running", async (t) => {
  const page = await open(t, "split");
  const self = share("split", (line) => /Split\.scramble \d+$/.test(line));
  const cells = await page.locator("tbody tr").first().locator("td").allTextContents();
  assert.deepEqual([cells[0], cells[2]], [self, "Split.scramble"]);
  await page.getByRole("button", { name: "Bottom-up" }).click();
  const [name, samples] = await hover(page, 1);
  assert.ok(name === "Split.scramble" && samples.endsWith(self), `${name} ${samples}`);
  assert.equal((await hover(page, 2))[0], "Split.work");
});

test("the thread filter leaves one thread's samples", async (t) => {
  const page = await open(t, "split");
  await page.getByLabel("Thread").selectOption({ index: 1 });
  assert.match(
    await page.locator("#thread option:checked").textContent(),
    /^split-worker-with-a-long/,
  );
  const [name, samples] = await hover(page, 1);
  assert.ok(name === "java.lang.Thread.run" && samples.includes("100.00%"), `${name} ${samples}`);
});

test("names that are markup stay text", async (t) => {
  const page = await open(t, "markup");
  const row = await rowOf(page, "<img src=x onerror=alert(1)>.run");
  assert.match((await hover(page, row))[3], /^<\/script><script>alert\(2\)<\/script>/);
  assert.match(await page.locator("tbody").textContent(), /"'&amp`\$\{alert\(3\)\}`\ufffd/);
  assert.match(await page.getByLabel("Thread").textContent(), /<\/option><b onclick=alert\(4\)>/);
  assert.equal(await page.locator("img, b").count(), 0);
  assert.equal(await page.locator("script").count(), 2);
});

test("each event of a recording can be chosen, and stays chosen", async (t) => {
  const page = await open(t, "events");
  assert.deepEqual(await page.locator("#event option").allTextContents(), ["cpu", "wall"]);
  assert.match((await hover(page, 0))[1], / samples, 100/);
  await page.getByLabel("Event").selectOption("wall");
  await page.getByText("wall-clock time").waitFor();
  await page.reload();
  await page.getByText("wall-clock time").waitFor();
  assert.match((await hover(page, 0))[1], / µs, 100/);
});

test("a difference is red where it grew, blue where it fell, and grey in noise", async (t) => {
  const page = await open(t, "diff");
  const [more, less, noise] = await Promise.all(
    ["more", "less", "within noise"].map((it) => legendColour(page, it)),
  );
  const cells = await page.locator("tbody tr").first().locator("td").allTextContents();
  assert.ok(cells[0].startsWith("+") && cells[2] === "Regressing.parse", `${cells}`);
  assert.equal(await colourAt(page, 1), noise);
  const row = await rowOf(page, "Regressing.render");
  assert.match((await hover(page, row))[1], /^[\d,]+ → [\d,]+ samples: -.*, less$/);
  assert.equal(await colourAt(page, row), less);
  const { width } = await page.locator("canvas").boundingBox();
  for (let x = 5; (await hover(page, row, x))[0] !== "Regressing.parse"; x += width / 20) {
    assert.ok(x < width * 0.9, "no Regressing.parse");
  }
  await page.mouse.down();
  await page.mouse.up();
  assert.equal(await colourAt(page, row), more);
});

test("a profile without samples says so", async (t) => {
  const page = await open(t, "idle");
  assert.match(await page.locator("footer").textContent(), /No thread was running/);
});

test("every view works with 100,000 distinct stacks", async (t) => {
  const timed = async (what, action) => {
    const began = performance.now();
    const result = await action();
    t.diagnostic(`${what}: ${Math.round(performance.now() - began)} ms`);
    return result;
  };
  const page = await timed("opening", () => open(t, "wide"));
  await timed("searching", () => page.getByLabel("Search").fill("scramble"));
  const expected = share("wide", (line) => line.includes("scramble"));
  assert.equal(await page.locator("#matched").textContent(), `Matched: ${expected}`);
  await timed("zooming", () => page.locator("canvas").click(at(12)));
  assert.match((await timed("hovering", () => hover(page, 13)))[0], /^Wide\./);
  await timed("bottom-up", () => page.getByRole("button", { name: "Bottom-up" }).click());
  assert.match((await hover(page, 1))[0], /^(Wide|Split)\./);
});
