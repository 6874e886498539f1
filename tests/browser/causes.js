// Checks a page's slow requests against `report --json`. The tests of several recordings share this.

import assert from "node:assert/strict";
import { expectMillis } from "./report.js";

export const groupRow = (index) => `#cause-list tbody tr:nth-child(${index + 1})`;

/** Checks that the page lists the groups of `--causes`, in their order and with their figures. */
export async function expectGroups(page, groups) {
  assert.equal(await page.view(), "Slow requests");
  assert.deepEqual(
    await page.texts("#cause-list .sentence"),
    groups.map((it) => it.text),
  );
  const [lost, counts, rows] = [
    await page.texts("#cause-list td.took"),
    await page.texts("#cause-list td.count"),
    await page.texts("#cause-list td.text"),
  ];
  groups.forEach(({ ms, count, example }, index) => {
    expectMillis(lost[index], ms);
    assert.equal(Number(counts[index].replace(/\D/g, "")), count);
    expectMillis(rows[index].split("The worst took")[1], example.duration_ms);
  });
}

/** Checks that the open request is this one of `--slowest`, with its length and its main cause. */
export async function expectRequest(page, { id, duration_ms, causes }) {
  assert.equal((await page.state()).request, id);
  expectMillis(await page.text("#took"), duration_ms);
  const main = causes.find((it) => it.kind !== "unknown" || it.ms >= duration_ms / 2);
  const [sentence] = await page.texts("#request-story .sentence");
  assert.ok(sentence.startsWith(main.text), `${sentence} for ${main.text}`);
}

/**
 * Returns the selector of the waterfall's row for the culprit whose text has `words`. That need not
 * be the first culprit, since a collection can pause a request before its planted wait.
 */
export async function culpritRow(page, words) {
  const rows = await waterfall(page);
  const index = rows.findIndex((it) => it.isCulprit && it.text.includes(words));
  assert.ok(index >= 0, `no culprit with ${words} in\n${rows.map((it) => it.text).join("\n")}`);
  return `#steps li:nth-child(${index + 1})`;
}

/** Returns each row of the waterfall, with where its bars begin and end as fractions of the width. */
export function waterfall(page) {
  return page.tab.$$eval("#steps li", (rows) =>
    rows.map((row) => {
      const rail = row.querySelector(".rail").getBoundingClientRect();
      const bars = [...row.querySelectorAll("i")].map((it) => it.getBoundingClientRect());
      return {
        isCulprit: row.className === "culprit",
        who: row.querySelector(".who").textContent,
        text: row.querySelector("p").textContent,
        titles: [...row.querySelectorAll("i")].map((it) => it.title),
        left: (Math.min(...bars.map((it) => it.left)) - rail.left) / rail.width,
        right: (Math.max(...bars.map((it) => it.right)) - rail.left) / rail.width,
      };
    }),
  );
}
