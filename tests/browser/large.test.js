// Tests the page of a recording that has more samples and more requests than a page keeps.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { expectGroups, expectRequest, groupRow } from "./causes.js";
import { launch, Page } from "./page.js";
import { json, NOT_IDLE, Report } from "./report.js";

const browser = await launch();
after(() => browser.close());

test("past its limits, a page has exact groups, and leads to the culprit with all its samples", async (t) => {
  const page = await Page.open(browser, t, "large");
  const { causes } = json("large.jfr", "--causes");
  await expectGroups(page, causes);
  const index = causes.findIndex((it) => it.culprits[0]?.route === "POST /restock");
  const { count, culprits } = causes[index];
  await page.click("", groupRow(index));
  const [, lacking] = (await page.text("#heading")).match(/lacks ([\d,]+) more/);
  assert.equal((await page.count()) + Number(lacking.replace(",", "")), count);

  await page.click("The culprit's request", "#group");
  const [culprit] = json("large.jfr", "--trace", culprits[0].request).requests;
  await expectRequest(page, culprit);
  await page.click("Flame graph");
  assert.match(await page.text("#notices"), /This recording is large/);
  new Report("large.jfr", "-e", "wall", "--trace", culprit.id, ...NOT_IDLE).expectTotal(
    await page.total(),
  );
});
