// Checks the page's scripts against `vectors.json`, with no browser. `mod.rs` checks the Rust code
// against the same file, and describes its entries.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { parseId } from "../assets/listing.js";
import { hasJavaStacks, methodTimes, selfNodesOfWaits } from "../assets/methods.js";
import { RecordedEvent } from "../assets/recording.js";
import { compilePattern } from "../assets/search.js";
import { Selection } from "../assets/selection.js";
import { JAVA_KINDS, Profile, Stacks, Weights } from "../assets/stacks.js";
import { formatBytes, formatNumber, formatShare, parseOffset } from "../assets/text.js";

const vectors = JSON.parse(readFileSync(new URL("vectors.json", import.meta.url), "utf8"));
const range = { from: vectors.range[0], to: vectors.range[1] };
const COLUMN_NAMES =
  "gaps durations surpluses counts threads stacks states labels requests holderRequests waiterThreads waiterStacks";

/** Builds an event from part of its data. The columns that `rows` lacks are all zeroes. */
function eventWith({ rows, ...data }) {
  const empty = Object.fromEntries(COLUMN_NAMES.split(" ").map((name) => [name, []]));
  return new RecordedEvent({ ...data, rows: { length: 0, resolution: 0, ...empty, ...rows } });
}

/** Builds a profile from collapsed stacks and their weights. Each is its own branch of the tree. */
function profileOf(weightsByStack) {
  const names = Object.keys(vectors.frameKinds);
  const frames = names.map((name, index) => [index, 0, 0, vectors.frameKinds[name]]);
  const tree = { rises: [], frames: [] };
  const leaves = [];
  let previousDepth = 0;
  for (const [stack, weight] of Object.entries(weightsByStack)) {
    const path = stack.split(";");
    tree.rises.push(...path.map((_, depth) => (depth === 0 ? previousDepth : 0)));
    tree.frames.push(...path.map((name) => names.indexOf(name)));
    leaves.push([tree.frames.length, weight]);
    previousDepth = path.length;
  }
  const stacks = new Stacks({ names, applicationNames: [], files: [""], frames, tree });
  const own = new Float64Array(stacks.length);
  for (const [node, weight] of leaves) own[node] = weight;
  return new Profile([new Weights(stacks, own)]);
}

test("numbers, shares and bytes are formatted as in the terminal", () => {
  for (const [value, text] of vectors.numbers) assert.equal(formatNumber(value), text);
  for (const [part, all, text] of vectors.shares) assert.equal(formatShare(part, all, 1), text);
  for (const [bytes, text] of vectors.bytes) assert.equal(formatBytes(bytes), text);
});

test("a share has two decimals on the page, and a rounding error does not make it less than all", () => {
  assert.equal(formatShare(2, 3), "66.67%");
  assert.equal(formatShare(9, 100_000), "<0.01%");
  assert.equal(formatShare(999_999, 1_000_000), ">99.99%");
  assert.equal(formatShare(0.3, 0.1 + 0.2), "100.00%");
});

test("an offset is parsed as --from parses it", () => {
  for (const [text, nanos] of vectors.offsets)
    assert.equal(parseOffset(text), nanos ?? Number.NaN, text);
});

test("an offset on the page can also have a decimal comma or be negative", () => {
  assert.equal(parseOffset("2,5 s"), 2.5e9);
  assert.equal(parseOffset("-0.25"), -0.25e9);
});

test("a trace id is recognised in the spellings that --trace takes", () => {
  const { id, spellings } = vectors.traceIds;
  for (const text of spellings) assert.equal(parseId(text), id, text);
  for (const text of ["Orders.pay", "face", `00-${id}`, `${id}0`])
    assert.equal(parseId(text), "", text);
});

test("a regular expression matches what it matches in --include", () => {
  for (const [pattern, name, isMatch] of vectors.patterns)
    assert.equal(compilePattern(pattern).test(name), isMatch, `${pattern} on ${name}`);
});

test("self and total weights are those of the summary", () => {
  assert.deepEqual(JAVA_KINDS, vectors.javaKinds);
  for (const { checks, hasStates, stacks, selfAndTotal } of vectors.methodTimes) {
    const profile = profileOf(stacks);
    const ends = hasStates ? selfNodesOfWaits(profile.stacks, hasJavaStacks(profile)) : undefined;
    const found = methodTimes(profile.map((weights) => weights.endingAt(ends))).map(
      ({ key, self, total }) => [profile.stacks.names[key], [self.amount, total.amount]],
    );
    assert.deepEqual(Object.fromEntries(found), selfAndTotal, checks);
  }
});

test("a change has the margin and the verdict of jprof diff", () => {
  const event = eventWith({ difference: { uncertainty: vectors.uncertainty, amounts: [[], []] } });
  for (const { amounts, variances, margin, verdict } of vectors.changes) {
    const [before, after] = amounts;
    const found = event.compare({ amount: before + after, change: after - before, variances });
    const foundVerdict = found.isChange ? "Changed" : found.mayBeLost ? "MaybeLost" : "Noise";
    assert.deepEqual([found.margin, foundVerdict], [margin, verdict], `${amounts}`);
  }
});

test("a sample is clipped to a range as --from and --to clip it", () => {
  const recording = { stacks: profileOf({}).stacks, states: ["unknown"] };
  for (const { start, duration, weight, count, inRange } of vectors.clippedSamples) {
    const event = eventWith({
      rows: {
        length: 1,
        gaps: [start],
        durations: [duration],
        surpluses: [weight - duration],
        counts: [count],
      },
    });
    const selection = new Selection(recording, event, Uint32Array.of(0), "all", range);
    assert.deepEqual([selection.weight, selection.count], inRange, `${duration} from ${start}`);
  }
});

test("a loss is clipped to a range as --from and --to clip it", () => {
  for (const { inRange, ...loss } of vectors.clippedLosses) {
    const event = eventWith({ losses: [{ ...loss, kind: "samples" }] });
    assert.equal(event.lostIn(range).samples, inRange, `${loss.start} to ${loss.end}`);
  }
});
