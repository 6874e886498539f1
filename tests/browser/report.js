// What the command line says of the same recordings.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { FOLDER } from "./page.js";

const MOST_THREADS = 24;
export const NOT_IDLE = [
  "running",
  "runnable",
  "throttled",
  "safepoint",
  "lock",
  "io",
  "waiting",
].flatMap((it) => ["--state", it]);

export function jprof(...words) {
  const options = { cwd: FOLDER, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 };
  return execFileSync(process.env.JPROF_TEST_BINARY, words, options);
}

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
    /** Samples, microseconds or bytes. */
    this.total = this.sum(() => true);
    assert.ok(this.total > 0);
  }

  sum(passes) {
    return this.stacks.reduce((sum, { frames, amount }) => sum + (passes(frames) ? amount : 0), 0);
  }

  /** In percent. */
  share(passes) {
    return (100 * this.sum(passes)) / this.total;
  }

  /** For an event of waits. Collapsed stacks round each thread's part of a line to a microsecond. */
  expectTotal(nanos) {
    expectNear(nanos / 1000, this.total, (MOST_THREADS * this.stacks.length) / 2);
  }
}

/** The rows of a table of the summary, as their words. */
export function rowsUnder(title, text) {
  const lines = text.split("\n");
  const first = lines.findIndex((line) => line.includes(title));
  assert.ok(first >= 0, text);
  const rows = lines.slice(first + 1, lines.indexOf("", first));
  return rows.map((row) => row.trim().split(/ +/));
}

/** A number as the command line prints it, which may be a bound such as `<0.1%`. */
export function figure(text) {
  return Number.parseFloat(text.replace(/[<>]/, ""));
}

/** The page's row for a printed name, which may have spaces and lack its middle. */
export function rowNamed(table, words) {
  const [start, end] = words.join(" ").split("…");
  const matches = ({ name }) =>
    end === undefined ? name === start : name.startsWith(start) && name.endsWith(end);
  return table.find(matches) ?? assert.fail(`the page has no ${words.join(" ")}`);
}

/** The default suits a share with two decimals. */
export function expectNear(found, expected, tolerance = 0.011) {
  assert.ok(Math.abs(found - expected) <= tolerance, `${found} for ${expected}`);
}
