// Goes to the culprit of each incident that has been planted in a real service.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { expectGroups, expectRequest, groupRow, waterfall } from "./causes.js";
import { launch, Page } from "./page.js";
import { json } from "./report.js";

const browser = await launch();
after(() => browser.close());

const { requests } = json("app.jfr", "--slowest", "1000");

test("each group of --causes leads to its requests, and to its culprit's", async (t) => {
  const page = await Page.open(browser, t, "app");
  const { causes } = json("app.jfr", "--causes");
  await expectGroups(page, causes);
  for (const [index, { count, culprits, example }] of causes.entries()) {
    await page.click("", groupRow(index));
    assert.equal(await page.count(), count);
    const culprit = requests.find((it) => it.id === culprits[0]?.request && it.id !== example.id);
    if (culprit) {
      await page.click("The culprit's request", "#group");
      await expectRequest(page, culprit);
    }
    await page.click("Slow requests", "#views");
  }
});

test("the trace of each request that has suffered leads to the planted culprit", async (t) => {
  const page = await Page.open(browser, t, "app");
  for (const { id, culprits } of JSON.parse(process.env.JPROF_TEST_PLANTED)) {
    await page.paste(id);
    await expectRequest(
      page,
      requests.find((it) => [it.trace_id, it.id].includes(id)),
    );
    const rows = await waterfall(page);
    const isPlanted = ({ isCulprit, text }) =>
      isCulprit && culprits.some((it) => text.includes(it));
    assert.ok(culprits.length === 0 || rows.some(isPlanted), JSON.stringify([culprits, rows]));
    if (culprits.includes("Machine.buildIndex")) {
      await page.click("The culprit's stack");
      assert.match(await page.text("#heading"), /allocated/);
      assert.ok((await page.table()).find((it) => it.name.endsWith("buildIndex")).total > 50);
    }
    await page.click("Slow requests", "#views");
  }
});
