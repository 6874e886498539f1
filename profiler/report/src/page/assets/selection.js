// Finds the rows that pass the filters, and adds them up to a profile.

import { Profile, Weights } from "./stacks.js";

/** @import { Range, RecordedEvent, Recording } from "./recording.js" */

/**
 * Returns for each thread whether it is selected.
 * @param {Recording} recording
 * @param {string} choice Is a value of `threads` in the state.
 */
export function threadMask(recording, choice) {
  return Uint8Array.from(recording.data.threads, (thread) => {
    const choices = [
      recording.threadFilter("thread", thread),
      recording.threadFilter("pool", thread),
    ];
    return Number(["", `process:${thread.process}`, ...choices].includes(choice));
  });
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
 * @param {string} threads
 * @param {string} route
 * @param {string} context
 * @param {number} request Is the number of a request, or zero to keep all rows.
 * @param {string} waiters
 * @param {string} waitingIn
 */
export function filterRows(
  recording,
  { rows },
  threads,
  route,
  context,
  request,
  waiters,
  waitingIn,
) {
  const { stacks } = recording;
  const [isThread, isWaiter] = [threads, waiters].map((it) => threadMask(recording, it));
  const isLabel = Uint8Array.from(recording.data.labels, (label) => {
    const hasContext = context === "" || label.context.some((pair) => pair.join("=") === context);
    return Number(hasContext && (route === "" || label.route === route));
  });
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
      (request === 0 || rows.requests[row] === request) &&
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
    const hasRequest = new Uint8Array(recording.requests.length + 1);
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
      hasRequest[rows.requests[row]] = 1;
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
    /** Whether each request has a selected sample, indexed by the request's number. */
    this.hasRequest = hasRequest;
    this.count = count;
    this.profile = new Profile(
      [amount, ...differenceColumns].map((own) => new Weights(stacks, own)),
    );
    this.weight = this.profile.amount.total[0];
  }
}
