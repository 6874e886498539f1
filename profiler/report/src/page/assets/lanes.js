// The numbers of the timeline: which rows each lane has, and what they come to in each column of pixels.

import { formatCount } from "./text.js";

/** @import { Range, RecordedEvent, Recording } from "./recording.js" */

const MAX_STRETCH_NANOS = 100e6;

/**
 * @typedef {object} Lane
 * @property {string} title
 * @property {string} choice What the filter of threads calls it.
 * @property {number[]} threads
 * @property {Uint32Array[]} rows
 * @property {number} busy The weight that is not idle.
 * @property {Lane[]} members Those of a pool's threads.
 */

/**
 * The busiest first. Threads that have nothing to show get none.
 * @param {Recording} recording
 * @param {RecordedEvent} event
 * @param {Uint32Array} kept
 * @param {Uint8Array} isState
 * @param {boolean} joinsPools
 */
export function lanesOf(recording, { rows }, kept, isState, joinsPools) {
  const { threads } = recording.data;
  const idle = recording.states.indexOf("idle");
  const [counts, busy] = [new Uint32Array(threads.length), new Float64Array(threads.length)];
  for (let index = 0; index < kept.length; index++) {
    const row = kept[index];
    counts[rows.threads[row]] += isState[rows.states[row]];
    if (rows.states[row] !== idle) busy[rows.threads[row]] += rows.weights[row];
  }
  const ofThreads = Array.from(counts, (count) => new Uint32Array(count));
  for (let index = kept.length - 1; index >= 0; index--) {
    const row = kept[index];
    if (isState[rows.states[row]]) ofThreads[rows.threads[row]][--counts[rows.threads[row]]] = row;
  }

  /** @type {Map<string, Lane[]>} */
  const pools = new Map();
  threads.forEach(({ name, pool, process }, thread) => {
    if (ofThreads[thread].length === 0) return;
    const title = (name || "[unnamed]") + recording.ofProcess(process);
    const key = joinsPools ? `${process} ${pool}` : `${thread}`;
    const members = pools.get(key) ?? [];
    pools.set(key, members);
    members.push({
      title,
      choice: recording.choiceOf("thread", threads[thread]),
      threads: [thread],
      rows: [ofThreads[thread]],
      busy: busy[thread],
      members: [],
    });
  });
  const lanes = [...pools.values()].map((members) =>
    members.length > 1 ? poolLane(recording, members) : members[0],
  );
  return lanes.sort((a, b) => b.busy - a.busy);
}

const BY_NUMBERS = new Intl.Collator("en", { numeric: true });

/**
 * @param {Recording} recording
 * @param {Lane[]} members
 * @returns {Lane}
 */
function poolLane(recording, members) {
  const first = recording.data.threads[members[0].threads[0]];
  const { pool, process } = first;
  return {
    title: `${pool}${recording.ofProcess(process)} (${formatCount(members.length, "thread")})`,
    choice: recording.choiceOf("pool", first),
    threads: members.flatMap((it) => it.threads),
    rows: members.flatMap((it) => it.rows),
    busy: members.reduce((sum, it) => sum + it.busy, 0),
    members: members.sort((a, b) => BY_NUMBERS.compare(a.title, b.title)),
  };
}

/**
 * A sample of one moment stands for this much time on each side of it. So does a short wait that
 * was drawn to stand for others.
 * @param {RecordedEvent} event
 * @param {number} row
 */
export function reachOf({ rows, data }, row) {
  const duration = rows.durations[row];
  if (data.unit !== "time") return duration > 0 ? 0 : data.period / 2;
  const beyond = Math.min(rows.weights[row], Math.max(MAX_STRETCH_NANOS, data.period)) - duration;
  return Math.max(beyond, duration > 0 ? 0 : 1) / 2;
}

/** For each state, the weight in each of some equal steps of time. */
export class Steps {
  /**
   * @param {Recording} recording
   * @param {RecordedEvent} event
   * @param {Uint32Array[]} lists Rows, each list in order of time.
   * @param {(row: number) => unknown} passes
   * @param {Range} window
   * @param {number} count
   */
  constructor(recording, event, lists, passes, { from, to }, count) {
    const { rows } = event;
    this.count = count;
    this.nanos = (to - from) / count;
    this.byState = recording.states.map(() => new Float64Array(count + 1));
    // A long wait changes the level where it begins and ends, and so costs no more than a short one.
    const levels = recording.states.map(() => new Float64Array(count + 1));
    for (const list of lists) {
      for (let index = 0; index < list.length; index++) {
        const row = list[index];
        const reach = reachOf(event, row);
        const start = (rows.starts[row] - reach - from) / this.nanos;
        const length = (rows.durations[row] + 2 * reach) / this.nanos;
        if (start >= count || start + length <= 0 || !passes(row)) continue;
        const left = Math.max(start, 0);
        const right = Math.min(start + length, count);
        const first = Math.floor(left);
        const last = Math.floor(right);
        const level = rows.weights[row] / length;
        const weights = this.byState[rows.states[row]];
        if (first === last) {
          weights[first] += level * (right - left);
        } else {
          weights[first] += level * (first + 1 - left);
          weights[last] += level * (right - last);
          levels[rows.states[row]][first + 1] += level;
          levels[rows.states[row]][last] -= level;
        }
      }
    }
    this.totals = new Float64Array(count);
    this.byState.forEach((weights, state) => {
      for (let step = 0, level = 0; step < count; step++) {
        level += levels[state][step];
        // Less than a nanosecond or a byte is what rounding has left.
        weights[step] = weights[step] + level < 0.5 ? 0 : weights[step] + level;
        this.totals[step] += weights[step];
      }
    });
    this.peak = this.totals.reduce((peak, total) => Math.max(peak, total), 0);
  }
}
