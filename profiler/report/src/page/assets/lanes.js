// Computes the timeline: which rows each lane has, and their weight in each column of pixels.

import { formatCount } from "./text.js";

/** @import { Range, RecordedEvent, Recording } from "./recording.js" */

/** A sample is drawn no longer than this, or than the sampling period, however much it weighs. */
const MAX_STRETCH_NANOS = 100e6;

/**
 * @typedef {object} Lane
 * @property {string} title
 * @property {string} choice The value of the `threads` filter that selects the lane.
 * @property {number[]} threads
 * @property {Uint32Array[]} rows
 * @property {number} busy The weight that is not idle.
 * @property {Lane[]} members For a pool, the lanes of its threads.
 */

/**
 * Returns a lane for each thread or pool, the busiest first. A thread that has no rows to show gets
 * no lane.
 * @param {Recording} recording
 * @param {RecordedEvent} event
 * @param {Uint32Array} kept
 * @param {Uint8Array} selectedStates
 * @param {boolean} joinsPools
 */
export function lanesOf(recording, { rows }, kept, selectedStates, joinsPools) {
  const { threads } = recording.data;
  const idle = recording.states.indexOf("idle");
  const counts = new Uint32Array(threads.length);
  const busy = new Float64Array(threads.length);
  for (let index = 0; index < kept.length; index++) {
    const row = kept[index];
    counts[rows.threads[row]] += selectedStates[rows.states[row]];
    if (rows.states[row] !== idle) busy[rows.threads[row]] += rows.weights[row];
  }
  const rowsByThread = Array.from(counts, (count) => new Uint32Array(count));
  for (let index = kept.length - 1; index >= 0; index--) {
    const row = kept[index];
    if (selectedStates[rows.states[row]])
      rowsByThread[rows.threads[row]][--counts[rows.threads[row]]] = row;
  }

  /** @type {Map<string, Lane[]>} */
  const pools = new Map();
  threads.forEach(({ name, pool, process }, thread) => {
    if (rowsByThread[thread].length === 0) return;
    const title = (name || "[unnamed]") + recording.processSuffix(process);
    const key = joinsPools ? `${process} ${pool}` : `${thread}`;
    const members = pools.get(key) ?? [];
    pools.set(key, members);
    members.push({
      title,
      choice: recording.threadFilter("thread", threads[thread]),
      threads: [thread],
      rows: [rowsByThread[thread]],
      busy: busy[thread],
      members: [],
    });
  });
  const lanes = [...pools.values()].map((members) =>
    members.length > 1 ? poolLane(recording, members) : members[0],
  );
  return lanes.sort((a, b) => b.busy - a.busy);
}

const LANE_ORDER = new Intl.Collator("en", { numeric: true });

/**
 * @param {Recording} recording
 * @param {Lane[]} members
 * @returns {Lane}
 */
function poolLane(recording, members) {
  const first = recording.data.threads[members[0].threads[0]];
  const { pool, process } = first;
  return {
    title: `${pool}${recording.processSuffix(process)} (${formatCount(members.length, "thread")})`,
    choice: recording.threadFilter("pool", first),
    threads: members.flatMap((it) => it.threads),
    rows: members.flatMap((it) => it.rows),
    busy: members.reduce((sum, it) => sum + it.busy, 0),
    members: members.sort((a, b) => LANE_ORDER.compare(a.title, b.title)),
  };
}

/**
 * Returns the nanoseconds by which a row is widened on each side when it is drawn. A sample of one
 * instant stands for the time around it. A short wait is widened too, if it was sampled to stand
 * for other waits and so weighs more than it lasted.
 * @param {RecordedEvent} event
 * @param {number} row
 */
export function paddingOf({ rows, data }, row) {
  const duration = rows.durations[row];
  if (data.unit !== "time") return duration > 0 ? 0 : data.period / 2;
  const beyond = Math.min(rows.weights[row], Math.max(MAX_STRETCH_NANOS, data.period)) - duration;
  return Math.max(beyond, duration > 0 ? 0 : 1) / 2;
}

/**
 * Divides a range into buckets of equal length, and holds the weight of each state in each bucket.
 */
export class Histogram {
  /**
   * @param {Recording} recording
   * @param {RecordedEvent} event
   * @param {Uint32Array[]} lists Each list has numbers of rows, in order of time.
   * @param {(row: number) => unknown} passes
   * @param {Range} window
   * @param {number} count
   */
  constructor(recording, event, lists, passes, { from, to }, count) {
    const { rows } = event;
    this.count = count;
    this.bucketNanos = (to - from) / count;
    this.byState = recording.states.map(() => new Float64Array(count + 1));
    // A wait that covers many buckets only raises a level at its start and lowers it at its end. A
    // later pass adds the levels in, so a long wait costs no more than a short one.
    const levels = recording.states.map(() => new Float64Array(count + 1));
    for (const list of lists) {
      for (let index = 0; index < list.length; index++) {
        const row = list[index];
        const padding = paddingOf(event, row);
        const start = (rows.starts[row] - padding - from) / this.bucketNanos;
        const length = (rows.durations[row] + 2 * padding) / this.bucketNanos;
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
      for (let bucket = 0, level = 0; bucket < count; bucket++) {
        level += levels[state][bucket];
        // A weight under half a nanosecond or byte is a rounding error.
        weights[bucket] = weights[bucket] + level < 0.5 ? 0 : weights[bucket] + level;
        this.totals[bucket] += weights[bucket];
      }
    });
    this.peak = this.totals.reduce((peak, total) => Math.max(peak, total), 0);
  }
}
