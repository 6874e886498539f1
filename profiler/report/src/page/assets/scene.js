// Derives everything that the views show from the state. Each step is computed when a view asks for
// it, and is cached until its inputs change.

import { Box, outermostMatches } from "./boxes.js";
import { lanesOf } from "./lanes.js";
import { filterListing } from "./listing.js";
import { memo } from "./memo.js";
import {
  hasJavaStacks,
  lineTimes,
  methodTimes,
  selfNodesOfWaits,
  zoomedProfile,
} from "./methods.js";
import { Palette } from "./palette.js";
import { ALL_TIME } from "./recording.js";
import { Searcher } from "./search.js";
import {
  filterRows,
  labelMask,
  requestMask,
  Selection,
  stateMask,
  threadMask,
} from "./selection.js";
import { measureOf } from "./stacks.js";
import { NO_FILTERS } from "./state.js";
import { parseOffset } from "./text.js";

/**
 * @import { RequestIndex } from "./listing.js"
 * @import { Range, RecordedEvent, Recording } from "./recording.js"
 * @import { Profile, Stacks } from "./stacks.js"
 * @import { Store } from "./state.js"
 */

/** The timeline shows this fraction of a request's length on each side of the request. */
const REQUEST_MARGIN = 0.04;
export const LIST_VIEWS = ["causes", "requests"];

const memoRange = () =>
  memo((/** @type {number} */ from, /** @type {number} */ to) => ({ from, to }));

/** Each memo remembers only its last call, so a function has one memo for each of its uses. */
const MEMOS = {
  palette: memo(
    (/** @type {boolean} */ _isDark, /** @type {number} */ _pixelRatio) => new Palette(),
  ),
  request: memo((/** @type {RequestIndex} */ listing, /** @type {string} */ id) =>
    listing.find(id),
  ),
  range: memoRange(),
  window: memoRange(),
  selectedStates: memo(stateMask),
  selectedThreads: memo(threadMask),
  threadsOfService: memo(threadMask),
  selectedLabels: memo(labelMask),
  selectedRequests: memo(requestMask),
  kept: memo(filterRows),
  selection: memo(
    (/** @type {ConstructorParameters<typeof Selection>} */ ...args) => new Selection(...args),
  ),
  keptInLanes: memo(filterRows),
  lanes: memo(lanesOf),
  keptOfHolders: memo(filterRows),
  stalls: memo(stallsOf),
  listed: memo(filterListing),
  hasJava: memo(hasJavaStacks),
  selfNodesOfWaits: memo(selfNodesOfWaits),
  selfProfile: memo((/** @type {Profile} */ profile, /** @type {Uint32Array | undefined} */ ends) =>
    profile.map((it) => it.endingAt(ends)),
  ),
  topDown: memo(Box.topDown),
  bottomUp: memo(Box.bottomUp),
  callers: memo(Box.ofMethod),
  callees: memo(Box.ofMethod),
  focus: memo((/** @type {Box} */ root, /** @type {string} */ address) => root.find(address)),
  zoomed: memo(zoomedProfile),
  methods: memo(methodTimes),
  zoomedUncut: memo(zoomedProfile),
  uncutMethods: memo(methodTimes),
  lines: memo(lineTimes),
  matchingStacks: memo((/** @type {Stacks} */ stacks, /** @type {Uint8Array} */ matchMask) =>
    stacks.lastWhere((frame) => matchMask[stacks.nameOfFrame[frame]] > 0),
  ),
  matchingCutStacks: memo((/** @type {Uint32Array} */ mask, /** @type {Uint32Array} */ ends) =>
    ends.map((end) => mask[end]),
  ),
  matched: memo((/** @type {Profile} */ profile, /** @type {Uint32Array} */ mask) =>
    profile.map((it) => it.only(mask)),
  ),
  matches: memo(outermostMatches),
};

/**
 * Returns the rows of the stalls of one service and one process. An empty value selects any.
 * @param {Recording} recording
 * @param {string} service
 * @param {number} process
 */
function stallsOf(recording, service, process) {
  const { stalls } = recording;
  return [...stalls.starts.keys()].filter((row) => {
    const own = stalls.threads[row];
    return recording.isInService(own, service) && (process === 0 || own === process);
  });
}

export class Scene {
  /**
   * @param {Recording} recording
   * @param {Store} store
   */
  constructor(recording, store) {
    this.recording = recording;
    this.store = store;
    this.searcher = new Searcher(recording.texts, recording.stacks.nameOf[0], store.onChange);
  }

  get state() {
    return this.store.state;
  }

  get isDark() {
    const { theme } = this.state;
    return theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  }

  get palette() {
    return MEMOS.palette(this.isDark, devicePixelRatio);
  }

  /** The chosen event, or else `wall` for a request, or else the first that has any sample. */
  get event() {
    const { events, wallEvent } = this.recording;
    const chosen = this.recording.event(this.state.event) ?? (this.request && wallEvent);
    return chosen ?? events.find((event) => event.rows.length > 0) ?? events[0];
  }

  /** The event that says most about what the threads did. The timeline and the requests use it. */
  get eventOfThreads() {
    return this.recording.wallEvent ?? this.event;
  }

  /**
   * Returns whether the page has what a view needs.
   * @param {string} view
   */
  canShow(view) {
    const { listing } = this.recording;
    if (view === "causes") return listing.groups.length > 0;
    if (view === "requests") return listing.requests.length > 0;
    if (view === "path") return MEMOS.request(listing, this.state.request) !== undefined;
    return ["", "bottom-up", "method"].includes(view);
  }

  get view() {
    return this.canShow(this.state.view) ? this.state.view : "";
  }

  get showsList() {
    return LIST_VIEWS.includes(this.view);
  }

  get showsGraph() {
    return !this.showsList && this.view !== "path";
  }

  /** The open request. A list is always shown whole, so no request is open there. */
  get request() {
    return this.showsList ? undefined : MEMOS.request(this.recording.listing, this.state.request);
  }

  /** The selected group of slow requests. The list of all groups has none. */
  get group() {
    const id = this.view === "causes" ? "" : this.state.cause;
    return id ? this.recording.listing.groups.find((it) => it.worst.id === id) : undefined;
  }

  /**
   * The range that the user has dragged or typed, or else that of the open request.
   * @returns {Range}
   */
  get range() {
    const [from, to] = [this.state.from, this.state.to].map(parseOffset);
    const { request } = this;
    if (!this.recording.hasTime || (Number.isNaN(from) && Number.isNaN(to) && !request))
      return ALL_TIME;
    // A range leaves out its end, and a request's last tick can lie exactly at the request's end.
    return MEMOS.range(
      Number.isNaN(from) ? (request?.start ?? -Infinity) : from,
      Number.isNaN(to) ? (request?.end ?? Infinity) + 1 : to,
    );
  }

  /**
   * The range that the timeline shows.
   * @returns {Range}
   */
  get window() {
    const [from, to] = this.state.window.split(",").map(parseOffset);
    if (Number.isFinite(to - from) && from < to) return MEMOS.window(from, to);
    const { request } = this;
    if (!request) return this.recording.range;
    const margin = (request.end - request.start) * REQUEST_MARGIN + 1;
    return MEMOS.window(request.start - margin, request.end + margin);
  }

  get selectedStates() {
    return MEMOS.selectedStates(this.recording, this.state.state);
  }

  get selectedThreads() {
    return MEMOS.selectedThreads(this.recording, this.state.threads, this.state.service);
  }

  get showsHolders() {
    return this.event.data.isOfLockHolders;
  }

  /**
   * Returns the rows of an event that pass the state's filters, but for those that the caller gives.
   * @param {typeof filterRows} memoized
   * @param {RecordedEvent} event
   * @param {{isThread?: Uint8Array, waiters?: string, waitingIn?: string}} own By default, every
   * thread of the service passes.
   */
  filter(memoized, event, { isThread, waiters = "", waitingIn = "" }) {
    const { recording } = this;
    const { service, route, context, peer, file } = this.state;
    return memoized(
      recording,
      event,
      isThread ?? MEMOS.threadsOfService(recording, "", service),
      MEMOS.selectedLabels(recording, route, context, peer, file),
      MEMOS.selectedRequests(recording, this.request, this.group),
      waiters,
      waitingIn,
    );
  }

  /** The rows of the selected event that pass all filters but the thread state and the range. */
  get kept() {
    const { waiters, waitingIn } = this.state;
    const ofHolders = this.showsHolders && { waiters, waitingIn };
    return this.filter(MEMOS.kept, this.event, { isThread: this.selectedThreads, ...ofHolders });
  }

  get selection() {
    return MEMOS.selection(this.recording, this.event, this.kept, this.state.state, this.range);
  }

  /** The lanes ignore the filter of threads, so that another thread can still be clicked. */
  get lanes() {
    const { recording, eventOfThreads: event } = this;
    const kept = this.filter(MEMOS.keptInLanes, event, {});
    return MEMOS.lanes(recording, event, kept, this.selectedStates, !this.request);
  }

  /** Whether a filter is in force, or a request is asked for that the page lacks. */
  get canClear() {
    const hasFilter = Object.entries(this.state).some(([key, value]) => key in NO_FILTERS && value);
    return hasFilter || (this.state.request !== "" && !this.request);
  }

  /** The rows of the pauses and the throttling that concern the selected service or request. */
  get stalls() {
    return MEMOS.stalls(this.recording, this.state.service, this.request?.process ?? 0);
  }

  /** The requests and the groups that pass the filters and the search. */
  get listed() {
    const { recording, state, selectedThreads, range, group, found } = this;
    return MEMOS.listed(recording, state, selectedThreads, range, group, found.matchMask);
  }

  /**
   * Returns the samples of the lock holders that held up the selected threads, if holders were
   * recorded.
   * @param {string} waitingIn
   */
  holders(waitingIn) {
    const event = this.recording.holderEvent;
    const waiters = this.showsHolders ? this.state.waiters : this.state.threads;
    return (
      event && { event, kept: this.filter(MEMOS.keptOfHolders, event, { waiters, waitingIn }) }
    );
  }

  /**
   * For each stack, the node that gets its self time. It is undefined if that is always the leaf.
   */
  get ends() {
    if (!this.event.data.hasStates) return undefined;
    return MEMOS.selfNodesOfWaits(this.recording.stacks, MEMOS.hasJava(this.selection.profile));
  }

  /** The selected profile, with each stack cut short at the node that gets its self time. */
  get selfProfile() {
    return MEMOS.selfProfile(this.selection.profile, this.ends);
  }

  get root() {
    return this.view === "bottom-up"
      ? MEMOS.bottomUp(this.selfProfile)
      : MEMOS.topDown(this.selection.profile);
  }

  /** The box that takes the whole width. */
  get focus() {
    return MEMOS.focus(this.root, this.view === "method" ? "" : this.state.zoom);
  }

  /** Whether each frame is among those that the table keeps to. It is undefined if all are. */
  get listedFrames() {
    const { frames } = this.state;
    const { isJavaFrame, isApplicationFrame } = this.recording.stacks;
    return frames === "java"
      ? isJavaFrame
      : frames === "application"
        ? isApplicationFrame
        : undefined;
  }

  get methods() {
    const { focus, selection, ends } = this;
    const profile = focus.parent ? MEMOS.zoomed(selection.profile, focus, ends) : this.selfProfile;
    return MEMOS.methods(profile, focus, this.listedFrames);
  }

  /**
   * The methods that match the search. The table leaves out the native and kernel frames in which
   * a wait ends, so matches among those frames are added, with no self time.
   */
  get matchingMethods() {
    const { focus, selection, recording } = this;
    const isMatch = (/** @type {{key: number}} */ { key }) => this.found.matchMask?.[key];
    const methods = this.methods.filter(isMatch);
    if (!this.ends || this.view === "bottom-up" || this.listedFrames) return methods;
    const listed = new Set(methods.map((it) => it.key));
    const all = MEMOS.uncutMethods(MEMOS.zoomedUncut(selection.profile, focus, undefined), focus);
    const more = all.filter((it) => isMatch(it) && !listed.has(it.key));
    // The row of the threads that run no Java is no frame of this graph.
    const inGraph = methods.filter(({ key }) => key !== recording.stacks.nameWithoutJava);
    return [...inGraph, ...more.map((it) => ({ ...it, self: measureOf([0]) }))];
  }

  /**
   * The index of the selected method's name, which is -1 if the page lacks it. If none is selected,
   * it is that of the method with the most self time.
   */
  get method() {
    const { stacks } = this.recording;
    if (this.state.method) return stacks.numberOfName.get(this.state.method) ?? -1;
    const methods = this.methods.filter(({ key }) => key !== stacks.nameWithoutJava);
    return methods.sort((a, b) => b.self.amount - a.self.amount)[0]?.key ?? stacks.nameOf[0];
  }

  /** Whether the graph is drawn from `selfProfile`, and so lacks the frames in which waits end. */
  get showsCutStacks() {
    const { view, recording } = this;
    return (
      view === "bottom-up" ||
      (view === "method" && this.method === recording.stacks.nameWithoutJava)
    );
  }

  get graphProfile() {
    return this.showsCutStacks ? this.selfProfile : this.selection.profile;
  }

  get callersAndCallees() {
    const { method, graphProfile } = this;
    return [MEMOS.callers(graphProfile, method, true), MEMOS.callees(graphProfile, method, false)];
  }

  get lines() {
    return MEMOS.lines(this.selfProfile, this.method);
  }

  get found() {
    return this.searcher.find(this.state.search.trim(), this.state.regex !== "");
  }

  /** The part of the graph's profile whose stacks have a frame that matches the search. */
  get matched() {
    const { matchMask } = this.found;
    const mask = matchMask && MEMOS.matchingStacks(this.recording.stacks, matchMask);
    return mask && MEMOS.matched(this.graphProfile, mask);
  }

  /** Whether each row's stack has a frame that matches, among those that the graph shows. */
  get matchingStacks() {
    const { matchMask } = this.found;
    if (!matchMask || this.showsList) return undefined;
    const mask = MEMOS.matchingStacks(this.recording.stacks, matchMask);
    return this.showsCutStacks && this.ends ? MEMOS.matchingCutStacks(mask, this.ends) : mask;
  }

  /** The outermost boxes that match the search, the widest first. */
  get matches() {
    const { found, matched } = this;
    return found.matchMask && matched
      ? MEMOS.matches(this.root, found.matchMask, matched.amount)
      : [];
  }
}
