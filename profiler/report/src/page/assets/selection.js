// From the filters to the rows that pass them, and from those to a profile.

import { Profile, Weights } from "./stacks.js";

/** @import { Range, RecordedEvent, Recording } from "./recording.js" */

/**
 * Whether each thread is among those chosen.
 * @param {Recording} recording
 * @param {string} choice As the state has it.
 */
export function threadMask(recording, choice) {
  return Uint8Array.from(recording.data.threads, (thread) => {
    const choices = [recording.choiceOf("thread", thread), recording.choiceOf("pool", thread)];
    return Number(["", `process:${thread.process}`, ...choices].includes(choice));
  });
}

/**
 * @param {Recording} recording
 * @param {string} choice As the state has it.
 */
export function stateMask({ states }, choice) {
  const isChosen = (/** @type {string} */ state) =>
    choice === "" ? state !== "idle" : choice === "all" || choice === state;
  return Uint8Array.from(states, (state) => Number(isChosen(state)));
}

/**
 * The rows that pass all filters but those of states and of time, which change most often.
 * @param {Recording} recording
 * @param {RecordedEvent} event
 * @param {string} threads
 * @param {string} route
 * @param {string} context
 * @param {number} request Zero for all.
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

/** What is left of some rows in a range, and in some states. */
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
    const isState = stateMask(recording, state);
    const [amount, ...ofDifference] = Array.from(
      { length: difference ? 4 : 1 },
      () => new Float64Array(stacks.length),
    );
    const byState = new Float64Array(isState.length);
    const hasRequest = new Uint8Array(recording.requests.length + 1);
    let count = 0;
    for (let index = 0; index < kept.length; index++) {
      const row = kept[index];
      if (rows.starts[row] >= to) break;
      const part = rows.partIn(row, from, to);
      if (part === 0) continue;
      const weight = rows.weights[row] * part;
      byState[rows.states[row]] += weight;
      if (!isState[rows.states[row]]) continue;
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
            ofDifference[column][rows.stacks[row]] += value;
          },
        );
      }
    }
    /** Also those that are not chosen. */
    this.byState = byState;
    this.hasRequest = hasRequest;
    this.count = count;
    this.profile = new Profile([amount, ...ofDifference].map((own) => new Weights(stacks, own)));
    this.weight = this.profile.amount.total[0];
  }
}
