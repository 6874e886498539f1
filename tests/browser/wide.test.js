// Tests the page of a recording in which nearly every sample has a stack of its own.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, Page } from "./page.js";
import { expectNear, Report } from "./report.js";

const browser = await launch();
after(() => browser.close());

test("every view works with 100,000 distinct stacks", async (t) => {
  const report = new Report("wide.collapsed");
  assert.ok(report.stacks.length >= 100_000, `only ${report.stacks.length} distinct stacks`);
  const page = await Page.open(browser, t, "wide");
  const share = report.share((frames) => frames.includes("Wide.right"));
  await page.type("#search", "right");
  expectNear((await page.table())[0].total, share);
  await page.click("Wide.right", "#methods");
  expectNear((await page.cursor()).share, share);
  await page.click("Bottom-up");
  assert.match((await page.hover(1))[0], /^(Wide|Split)\./);
  assert.doesNotMatch(await page.text("#notes"), /frames left out/);
});
