// Holds the page's requests and their groups, and finds those that an id or the filters select.

/**
 * @import { Data, GroupData, RequestData } from "./data.js"
 * @import { Range, Recording } from "./recording.js"
 * @import { State } from "./state.js"
 * @typedef {RequestData & {number: number, context: string}} Request
 * @typedef {GroupData & {number: number, worst: Request, members: Request[]}} Group
 */

const TRACEPARENT =
  /^(?:traceparent\s*[:=]\s*)?"?[\da-f]{2}-([\da-f]{32})-[\da-f]{16}-[\da-f]{2}$/i;
/** Tracers write a 64-bit trace id with 16 digits, and some of them drop its leading zeroes. */
const ID = /^([\da-f]{12,32}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})$/i;
const SHORT_ID_DIGITS = 12;
const TRACE_DIGITS = 32;

/**
 * Returns the id that a pasted text holds, as it is spelled there, or an empty text if it has none.
 * That is a request's own id or a trace id, which can be in a `traceparent` or be written as a UUID.
 * @param {string} text
 */
export function idIn(text) {
  const cleaned = text.trim().replace(/^["']|["',]+$/g, "");
  return cleaned.match(TRACEPARENT)?.[1] ?? (ID.test(cleaned) ? cleaned : "");
}

/**
 * Returns the same id as the page's data spells it.
 * @param {string} text
 */
export function parseId(text) {
  const digits = idIn(text).toLowerCase().replaceAll("-", "");
  return digits.length > SHORT_ID_DIGITS ? digits.padStart(TRACE_DIGITS, "0") : digits;
}

export class RequestIndex {
  /** @param {Data["listing"]} listing */
  constructor({ requests, groups, ...rest }) {
    this.data = rest;
    /** @type {Request[]} The slowest comes first. */
    this.requests = requests.map((request, index) => {
      const context = request.label.context.map((pair) => pair.join("=")).join(" ");
      return { ...request, number: index + 1, context };
    });
    /** @type {Group[]} */
    this.groups = groups.map((group, index) => ({
      ...group,
      number: index + 1,
      worst: this.requests[group.example - 1],
      members: [],
    }));
    for (const request of this.requests) this.groups[request.group - 1]?.members.push(request);
  }

  /**
   * Returns the request that has this id, trace or value in its logging context. Several calls can share a trace
   * or a context, and then it is the slowest.
   * @param {string} wanted
   */
  find(wanted) {
    if (wanted === "") return undefined;
    const [id, value] = [parseId(wanted) || wanted, idIn(wanted) || wanted];
    const hasValue = (/** @type {Request} */ { context, label }) =>
      context === wanted || label.context.some((pair) => pair[1] === value);
    return this.requests.find((it) => it.id === id || it.trace === id || hasValue(it));
  }

  /**
   * Returns the `jprof report` command with these options, or nothing if no file has the samples.
   * @param {string} options
   */
  command(options) {
    return this.data.recordings && `jprof report ${this.data.recordings} ${options}`;
  }
}

/**
 * Returns the test of whether a request passes the filters of service, threads, state, context, peer
 * and file. It goes by the request's explanation, since a request can have no sample.
 * @param {Recording} recording
 * @param {State} state
 * @param {Uint8Array} isThread Says for each thread whether the filter of threads selects it.
 * @returns {(request: Request) => boolean}
 */
function requestTest(recording, { service, threads, state, context, peer, file }, isThread) {
  return ({ process, label, causes, steps }) =>
    recording.isInService(process, service) &&
    (threads === "" || steps.some((it) => isThread[recording.threadNumber(it.thread, process)])) &&
    (state === "" || state === "all" || causes.some((it) => it.state === state)) &&
    (context === "" || label.context.some((pair) => pair.join("=") === context)) &&
    (peer === "" || causes.some((it) => it.peer === peer)) &&
    (file === "" || causes.some((it) => it.file === file));
}

/**
 * Returns the requests and the groups that pass the filters and the search. A group can have requests
 * that the page lacks, so its own routes and times decide for those two filters.
 * @param {Recording} recording
 * @param {State} state
 * @param {Uint8Array} isThread
 * @param {Range} range
 * @param {Group | undefined} group
 * @param {Uint8Array | undefined} matchMask Says for each of the recording's texts whether it matches.
 */
export function filterListing(recording, state, isThread, { from, to }, group, matchMask) {
  const passesFilters = requestTest(recording, state, isThread);
  const passes = (/** @type {Request} */ request) =>
    passesFilters(request) && (matchMask?.[recording.textNumberOf(request)] ?? 1) > 0;
  const overlaps = (/** @type {number[]} */ [start, end]) => from < to && start < to && end >= from;
  const { route } = state;
  return {
    requests: (group?.members ?? recording.listing.requests).filter(
      (it) =>
        passes(it) && (route === "" || it.label.route === route) && overlaps([it.start, it.end]),
    ),
    groups: recording.listing.groups.filter(
      ({ members, routes, times }) =>
        members.some(passes) && (route === "" || routes.includes(route)) && times.some(overlaps),
    ),
  };
}
