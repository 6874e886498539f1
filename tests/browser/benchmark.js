// Prints rows of a table: how long `busy.html` takes to open, and to draw each kind of change.

import { launch, Page } from "./page.js";

const RUNS = 5;
const CHANGES = {
  "A range of a tenth, `wall`": { event: "wall", from: "200", to: "260" },
  "A range of nearly all, `wall`": { event: "wall", from: "1", to: "599" },
  "A range of nearly all, `alloc`": { event: "alloc", from: "1", to: "599" },
  "A range of nearly all, `alloc`, bottom-up": {
    event: "alloc",
    view: "bottom-up",
    from: "1",
    to: "599",
  },
  "The slow requests": { event: "wall", view: "causes" },
  "A pool": { event: "wall", threads: "pool:http-exec-*" },
  "A route": { event: "wall", route: "GET /browse" },
  "A state": { event: "wall", state: "all" },
  "A search": { event: "wall", search: "render" },
  "Callers and callees": { event: "wall", view: "method", method: "Orders.query" },
};

function print(title, runs) {
  const [least, median, most] = [0, RUNS >> 1, RUNS - 1].map((it) =>
    Math.round(runs.sort((a, b) => a - b)[it]),
  );
  console.log(`| ${title} | ${median} (${least} to ${most}) |`);
}

/**
 * Returns the milliseconds from a change of state to the second animation frame after it. Lanes are
 * painted a frame late, once the browser has reported that they are in sight.
 */
function timeChange(page, state) {
  return page.tab.evaluate(
    async (fragment) => {
      const began = performance.now();
      history.pushState(null, "", `#${fragment}`);
      dispatchEvent(new PopStateEvent("popstate"));
      for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
      return performance.now() - began;
    },
    `${new URLSearchParams(state)}`,
  );
}

const browser = await launch();
const checks = [];
const open = (state) => Page.open(browser, { after: (check) => checks.push(check) }, "busy", state);
for (const [title, state] of Object.entries({
  Opening: {},
  "Opening on `cpu`": { event: "cpu" },
})) {
  const openings = [];
  while (openings.length < RUNS) {
    const page = await open(state);
    await timeChange(page, state);
    openings.push(await page.tab.evaluate(() => performance.now()));
    await checks.pop()();
  }
  print(title, openings);
}
const page = await open();
for (const [title, state] of Object.entries(CHANGES)) {
  const runs = [];
  while (runs.length < RUNS) {
    await timeChange(page, { event: state.event });
    runs.push(await timeChange(page, state));
  }
  print(title, runs);
}
await checks.pop()();
await browser.close();
