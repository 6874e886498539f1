// Runs the command line on the recordings of the pages, to get the figures that a page must show.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { FOLDER } from "./page.js";

const MAX_THREADS = 24;
export const NOT_IDLE = [
  "running",
  "runnable",
  "throttled",
  "safepoint",
  "lock",
  "io",
  "waiting",
].flatMap((it) => ["--state", it]);

export function jprof(...args) {
  const options = { cwd: FOLDER, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 };
  return execFileSync(process.env.JPROF_TEST_BINARY, args, options);
}

/** Returns what `jprof report --json` prints for some files and options. */
export function json(...args) {
  return JSON.parse(jprof("report", ...args, "--json"));
}

/** Holds the collapsed stacks that `jprof report` writes for a file and some options. */
export class Report {
  constructor(file, ...options) {
    const lines = jprof("report", file, ...options, "-o", "-")
      .trim()
      .split("\n")
      .filter((line) => !line.startsWith("# "));
    this.stacks = lines.map((line) => {
      const space = line.lastIndexOf(" ");
      return { frames: line.slice(0, space).split(";"), amount: Number(line.slice(space + 1)) };
    });
    /** The total is in samples, microseconds or bytes, depending on the event. */
    this.total = this.sum(() => true);
    assert.ok(this.total > 0);
  }

  sum(passes) {
    return this.stacks.reduce((sum, { frames, amount }) => sum + (passes(frames) ? amount : 0), 0);
  }

  /** Returns the share of the stacks that pass a test, in percent. */
  share(passes) {
    return (100 * this.sum(passes)) / this.total;
  }

  /**
   * Checks the page's total of an event of waits. Collapsed stacks round each thread's part of a
   * line to a microsecond, so each part can be off by half of one.
   */
  expectTotal(nanos) {
    expectNear(nanos / 1000, this.total, (MAX_THREADS * this.stacks.length) / 2);
  }
}

/** Returns the rows of a table in the summary, each split into its words. */
export function rowsUnder(title, text) {
  const lines = text.split("\n");
  const first = lines.findIndex((line) => line.includes(title));
  assert.ok(first >= 0, text);
  const rows = lines.slice(first + 1, lines.indexOf("", first));
  return rows.map((row) => row.trim().split(/ +/));
}

/** Parses a number as the command line prints it, which may be a bound such as `<0.1%`. */
export function figure(text) {
  return Number.parseFloat(text.replace(/[<>]/, ""));
}

/** Finds the page's row for a printed name, which may have spaces and may lack its middle. */
export function rowNamed(table, words) {
  const [start, end] = words.join(" ").split("…");
  const matches = ({ name }) =>
    end === undefined ? name === start : name.startsWith(start) && name.endsWith(end);
  return table.find(matches) ?? assert.fail(`the page has no ${words.join(" ")}`);
}

/** Checks that two numbers are close. The default tolerance suits a share with two decimals. */
export function expectNear(found, expected, tolerance = 0.011) {
  assert.ok(Math.abs(found - expected) <= tolerance, `${found} for ${expected}`);
}

/** Returns the milliseconds of the first time in a text of the page, such as "1.28 s". */
export function millisOf(text) {
  const [, amount, unit] = text.match(/([\d.]+) (s|ms|µs)(?![a-z])/);
  return amount * { s: 1000, ms: 1, µs: 0.001 }[unit];
}

/** Checks such a time, which has three digits, against milliseconds. */
export function expectMillis(text, millis) {
  expectNear(millisOf(text), millis, millis / 190);
}
