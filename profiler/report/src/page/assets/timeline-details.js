// Finds what is under the pointer in the timeline, and words its tooltip.

import { paddingOf } from "./lanes.js";
import { formatClock, formatCount, formatDuration, formatOffset } from "./text.js";

/**
 * @import { Lane } from "./lanes.js"
 * @import { Range, RecordedEvent } from "./recording.js"
 * @import { Scene } from "./scene.js"
 */

const METHODS_SHOWN = 4;

/**
 * Adds up some rows in a short range. Returns the weight of each state, and the row that weighs
 * most there, or -1 if there is none.
 * @param {Scene} scene
 * @param {RecordedEvent} event
 * @param {Uint32Array[]} lists
 * @param {Range} range
 */
export function sumInRange({ selectedStates }, event, lists, { from, to }) {
  const { rows } = event;
  const byState = new Float64Array(selectedStates.length);
  let heaviest = { row: -1, weight: 0 };
  for (const list of lists) {
    for (let index = 0; index < list.length; index++) {
      const row = list[index];
      const padding = paddingOf(event, row);
      const start = rows.starts[row] - padding;
      const length = rows.durations[row] + 2 * padding;
      const overlap = Math.min(start + length, to) - Math.max(start, from);
      if (overlap <= 0 || !selectedStates[rows.states[row]]) continue;
      const weight = (rows.weights[row] * overlap) / length;
      byState[rows.states[row]] += weight;
      if (weight > heaviest.weight) heaviest = { row, weight };
    }
  }
  return { byState, row: heaviest.row };
}

/**
 * @param {Scene} scene
 * @param {Range} range
 */
export function describeMoment({ recording }, { from, to }) {
  const middle = (from + to) / 2;
  return `${formatOffset(middle, to - from)} s, at ${formatClock(recording.data.origin + middle, { fractionalSecondDigits: 3 })}`;
}

/**
 * @param {Scene} scene
 * @param {RecordedEvent} event
 * @param {Uint32Array[]} lists
 * @param {Range} range
 */
export function describeActivity(scene, event, lists, range) {
  const { byState } = sumInRange(scene, event, lists, range);
  const present = [...byState.entries()]
    .filter(([, weight]) => weight > 0)
    .sort((a, b) => b[1] - a[1]);
  return present.map(([state, weight]) => {
    const what = event.data.hasStates ? scene.recording.states[state] : event.data.name;
    return `${what}: ${event.formatRate(weight, range.to - range.from)}`;
  });
}

/**
 * @param {Scene} scene
 * @param {Lane} lane
 * @param {Range} range
 */
export function describeLane(scene, lane, range) {
  const { recording, eventOfThreads: event } = scene;
  if (lane.members.length > 0)
    return [lane.title, ...describeActivity(scene, event, lane.rows, range)];
  const { rows } = event;
  const { row } = sumInRange(scene, event, lane.rows, range);
  if (row < 0) return [lane.title];
  const state = recording.states[rows.states[row]];
  const isOneWait = rows.durations[row] > rows.exactAbove && rows.counts[row] <= 1;
  const { route } = recording.data.labels[rows.labels[row]];
  return [
    `${lane.title}: ${state}${isOneWait ? ` for ${formatDuration(rows.durations[row])}` : ""}${route && `, in ${route}`}`,
    ...recording.stacks.lastMethods(rows.stacks[row], METHODS_SHOWN).map((name) => `at ${name}`),
    ...(state === "lock" ? describeHolder(scene, rows.threads[row], range) : []),
  ];
}

/**
 * Returns the name and the last methods of a thread that held up `waiter` in a range.
 * @param {Scene} scene
 * @param {number} waiter
 * @param {Range} range
 */
function describeHolder({ recording }, waiter, { from, to }) {
  const rows = recording.holderEvent?.rows;
  const row =
    rows?.waiterThreads.findIndex(
      (it, row) => it === waiter && rows.fractionIn(row, from, to) > 0,
    ) ?? -1;
  if (!rows || row < 0) return [];
  const methods = recording.stacks.lastMethods(rows.stacks[row], METHODS_SHOWN);
  return [
    `held by ${recording.data.threads[rows.threads[row]].name}`,
    ...methods.map((name) => `at ${name}`),
  ];
}

/**
 * Returns the row of the longest stall that overlaps a range, or -1 if there is none.
 * @param {Scene} scene
 * @param {Range} range
 */
export function stallAt({ recording: { stalls }, stalls: rows }, { from, to }) {
  const isLonger = (/** @type {number} */ row, /** @type {number} */ other) =>
    other < 0 || stalls.weights[row] > stalls.weights[other];
  return rows.reduce(
    (best, row) => (stalls.fractionIn(row, from, to) > 0 && isLonger(row, best) ? row : best),
    -1,
  );
}

/**
 * @param {Scene} scene
 * @param {Range} range
 */
export function describeStall(scene, range) {
  const { recording } = scene;
  const { stalls } = recording;
  const row = stallAt(scene, range);
  if (row < 0) return [];
  const what = recording.states[stalls.states[row]] === "throttled" ? "Throttled" : "Paused";
  const times = stalls.counts[row] > 1 ? `, in ${formatCount(stalls.counts[row], "part")}` : "";
  return [
    `${what} for ${formatDuration(stalls.weights[row])}${times}`,
    recording.data.stallTitles[stalls.stacks[row]],
    ...(recording.processes.length > 1 ? [recording.processTitle(stalls.threads[row])] : []),
  ];
}
