// Finds the rows that pass the filters, and adds them up to a profile.

import { Profile, Weights } from "./stacks.js";

/**
 * @import { Group, Request } from "./listing.js"
 * @import { Range, RecordedEvent, Recording } from "./recording.js"
 */

/**
 * Returns for each thread whether it is selected.
 * @param {Recording} recording
 * @param {string} choice Is a value of `threads` in the state.
 * @param {string} service
 */
export function threadMask(recording, choice, service) {
  return Uint8Array.from(recording.data.threads, (thread) => {
    const choices = [
      recording.threadFilter("thread", thread),
      recording.threadFilter("pool", thread),
    ];
    const isInService = recording.isInService(thread.process, service);
    return Number(isInService && ["", `process:${thread.process}`, ...choices].includes(choice));
  });
}

/**
 * Returns for each label whether it has all of these values. An empty value selects any.
 * @param {Recording} recording
 * @param {string} route
 * @param {string} context
 * @param {string} peer
 * @param {string} file
 */
export function labelMask(recording, route, context, peer, file) {
  return Uint8Array.from(recording.data.labels, (label) => {
    const has = (/** @type {string} */ key, /** @type {string} */ value) =>
      value === "" || label.attributes?.some((it) => it[0] === key && it[1] === value);
    const hasContext = context === "" || label.context.some((pair) => pair.join("=") === context);
    const hasRoute = route === "" || label.route === route;
    return Number(Boolean(hasContext && hasRoute && has("peer", peer) && has("file", file)));
  });
}

/**
 * Returns for each request's number whether it is selected. Number zero is for the rows of no listed
 * request.
 * @param {Recording} recording
 * @param {Request | undefined} request
 * @param {Group | undefined} group
 */
export function requestMask({ listing }, request, group) {
  const passes = (/** @type {Request | undefined} */ it) =>
    (!request || it === request) && (!group || it?.group === group.number);
  return Uint8Array.from([undefined, ...listing.requests], (it) => Number(passes(it)));
}

/**
 * Returns for each thread state whether it is selected.
 * @param {Recording} recording
 * @param {string} choice Is a value of `state` in the state.
 */
export function stateMask({ states }, choice) {
  const isChosen = (/** @type {string} */ state) =>
    choice === "" ? state !== "idle" : choice === "all" || choice === state;
  return Uint8Array.from(states, (state) => Number(isChosen(state)));
}

/**
 * Returns the numbers of the rows that pass the filters. The thread state and the range change most
 * often, so `Selection` applies those two afterwards.
 * @param {Recording} recording
 * @param {RecordedEvent} event
 * @param {Uint8Array} isThread
 * @param {Uint8Array} isLabel
 * @param {Uint8Array} isRequest
 * @param {string} waiters
 * @param {string} waitingIn
 */
export function filterRows(recording, { rows }, isThread, isLabel, isRequest, waiters, waitingIn) {
  const { stacks } = recording;
  const isWaiter = threadMask(recording, waiters, "");
  const name = stacks.numberOfName.get(waitingIn);
  const waitsThere = waitingIn
    ? stacks.lastWhere((frame) => stacks.nameOfFrame[frame] === name)
    : undefined;
  const kept = new Uint32Array(rows.length);
  let count = 0;
  for (let row = 0; row < rows.length; row++) {
    if (
      isThread[rows.threads[row]] &&
      isLabel[rows.labels[row]] &&
      isRequest[rows.requests[row]] &&
      isWaiter[rows.waiterThreads[row]] &&
      (waitsThere === undefined || waitsThere[rows.waiterStacks[row]])
    ) {
      kept[count++] = row;
    }
  }
  return kept.subarray(0, count);
}

/** Adds up the parts of some rows that lie in a range and have one of the selected states. */
export class Selection {
  /**
   * @param {Recording} recording
   * @param {RecordedEvent} event
   * @param {Uint32Array} kept
   * @param {string} state
   * @param {Range} range
   */
  constructor(recording, event, kept, state, { from, to }) {
    const { stacks } = recording;
    const { rows, data } = event;
    const { difference } = data;
    const selectedStates = stateMask(recording, state);
    const [amount, ...differenceColumns] = Array.from(
      { length: difference ? 4 : 1 },
      () => new Float64Array(stacks.length),
    );
    const byState = new Float64Array(selectedStates.length);
    let count = 0;
    for (let index = 0; index < kept.length; index++) {
      const row = kept[index];
      if (rows.starts[row] >= to) break;
      const part = rows.fractionIn(row, from, to);
      if (part === 0) continue;
      const weight = rows.weights[row] * part;
      byState[rows.states[row]] += weight;
      if (!selectedStates[rows.states[row]]) continue;
      amount[rows.stacks[row]] += weight;
      // A wait counts in the range where it began, so that the counts of ranges add up. Rows that
      // the page has merged have no exact start, so they count in proportion.
      const isMerged = rows.resolution > 0;
      count += rows.counts[row] * (isMerged ? part : Number(rows.starts[row] >= from));
      if (difference) {
        const { amounts, variances } = difference;
        [amounts[1][row] - amounts[0][row], variances[0][row], variances[1][row]].forEach(
          (value, column) => {
            differenceColumns[column][rows.stacks[row]] += value;
          },
        );
      }
    }
    /** The weight of each state in the range, including the states that are not selected. */
    this.byState = byState;
    this.count = count;
    this.profile = new Profile(
      [amount, ...differenceColumns].map((own) => new Weights(stacks, own)),
    );
    this.weight = this.profile.amount.total[0];
  }
}
