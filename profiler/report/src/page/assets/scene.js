// Derives everything that the views show from the state. Each step is computed when a view asks for
// it, and is cached until its inputs change.

import { Box } from "./boxes.js";
import { lanesOf } from "./lanes.js";
import { memo } from "./memo.js";
import { hasJavaStacks, lineTimes, methodTimes, selfNodesOfWaits } from "./methods.js";
import { Palette } from "./palette.js";
import { ALL_TIME } from "./recording.js";
import { Searcher } from "./search.js";
import { filterRows, Selection, stateMask } from "./selection.js";
import { measureOf } from "./stacks.js";
import { NO_FILTERS } from "./state.js";
import { parseOffset } from "./text.js";

/**
 * @import { Range, RecordedEvent, Recording } from "./recording.js"
 * @import { Profile, Stacks } from "./stacks.js"
 * @import { Store } from "./state.js"
 */

/** The timeline shows this fraction of a request's length on each side of the request. */
const REQUEST_MARGIN = 0.04;

const memoSelection = () =>
  memo((/** @type {ConstructorParameters<typeof Selection>} */ ...args) => new Selection(...args));
const memoRange = () =>
  memo((/** @type {number} */ from, /** @type {number} */ to) => ({ from, to }));

/** Each memo remembers only its last call, so a function has one memo for each of its uses. */
const MEMOS = {
  palette: memo(
    (/** @type {boolean} */ _isDark, /** @type {number} */ _pixelRatio) => new Palette(),
  ),
  range: memoRange(),
  window: memoRange(),
  selectedStates: memo(stateMask),
  kept: memo(filterRows),
  selection: memoSelection(),
  keptInLanes: memo(filterRows),
  lanes: memo(lanesOf),
  keptOfRequests: memo(filterRows),
  selectionOfRequests: memoSelection(),
  keptOfHolders: memo(filterRows),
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
  zoomed: memo(zoomed),
  methods: memo(methodTimes),
  zoomedUncut: memo(zoomed),
  uncutMethods: memo(methodTimes),
  lines: memo(lineTimes),
  matchingStacks: memo((/** @type {Stacks} */ stacks, /** @type {Uint8Array} */ matchMask) =>
    stacks.lastWhere((frame) => matchMask[stacks.nameOfFrame[frame]] > 0),
  ),
  matched: memo((/** @type {Profile} */ profile, /** @type {Uint32Array} */ mask) =>
    profile.map((it) => it.only(mask)),
  ),
};

/**
 * Returns the part of the profile that is in a box, with its stacks cut short at `ends`.
 * @param {Box} focus
 * @param {Uint32Array | undefined} ends
 */
function zoomed(focus, ends) {
  const mask = focus.stackMask;
  return focus.tree.profile.map((it) => it.only(mask).endingAt(ends));
}

export class Scene {
  /**
   * @param {Recording} recording
   * @param {Store} store
   */
  constructor(recording, store) {
    this.recording = recording;
    this.store = store;
    this.searcher = new Searcher(recording.texts, store.onChange);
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

  get event() {
    return this.recording.event(this.state.event) ?? this.recording.events[0];
  }

  /** The event that says most about what the threads did. The timeline and the requests use it. */
  get eventOfThreads() {
    return this.recording.events.find((event) => event.data.hasAllThreadTime) ?? this.event;
  }

  get view() {
    const { view } = this.state;
    const isThere =
      view === "requests"
        ? this.recording.requests.length > 0
        : ["bottom-up", "method"].includes(view);
    return isThere ? view : "";
  }

  get request() {
    const wanted = this.state.request;
    if (!wanted) return undefined;
    // Several calls can share a trace or a context, and the first of them is the slowest.
    return this.recording.requests.find((it) => [it.id, it.trace, it.context].includes(wanted));
  }

  /**
   * The range that the user has dragged or typed, or else that of the selected request.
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

  get showsHolders() {
    return this.event.data.isOfLockHolders;
  }

  /**
   * Returns the rows of an event that pass the state's filters, some of which the caller can
   * override. A selected request takes the place of the filters of route and context.
   * @param {typeof filterRows} memoized
   * @param {RecordedEvent} event
   * @param {{threads?: string, request?: number, waiters?: string, waitingIn?: string}} overrides
   */
  filter(memoized, event, overrides) {
    const { route, context } = (overrides.request ?? this.request) ? NO_FILTERS : this.state;
    const {
      threads = this.state.threads,
      request = this.request?.number ?? 0,
      waiters = "",
      waitingIn = "",
    } = overrides;
    return memoized(this.recording, event, threads, route, context, request, waiters, waitingIn);
  }

  /** The rows of the selected event that pass all filters but the thread state and the range. */
  get kept() {
    const { waiters, waitingIn } = this.state;
    return this.filter(MEMOS.kept, this.event, this.showsHolders ? { waiters, waitingIn } : {});
  }

  get selection() {
    return MEMOS.selection(this.recording, this.event, this.kept, this.state.state, this.range);
  }

  /** The lanes ignore the filter of threads, so that another thread can still be clicked. */
  get lanes() {
    const kept = this.filter(MEMOS.keptInLanes, this.eventOfThreads, { threads: "" });
    return MEMOS.lanes(
      this.recording,
      this.eventOfThreads,
      kept,
      this.selectedStates,
      !this.request,
    );
  }

  /** Whether each request has a sample that passes the filters, indexed by the request's number. */
  get hasRequest() {
    const kept = this.filter(MEMOS.keptOfRequests, this.eventOfThreads, { request: 0 });
    return MEMOS.selectionOfRequests(
      this.recording,
      this.eventOfThreads,
      kept,
      this.state.state,
      this.range,
    ).hasRequest;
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
      event && {
        event,
        kept: this.filter(MEMOS.keptOfHolders, event, { threads: "", waiters, waitingIn }),
      }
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

  get methods() {
    const { focus } = this;
    const ends = this.view === "bottom-up" ? undefined : this.ends;
    return MEMOS.methods(focus.parent ? MEMOS.zoomed(focus, ends) : this.selfProfile);
  }

  /**
   * The methods that match the search. The table leaves out the native and kernel frames in which
   * a wait ends, so matches among those frames are added, with no self time.
   */
  get matchingMethods() {
    const isMatch = (/** @type {{key: number}} */ { key }) => this.found.matchMask?.[key];
    const methods = this.methods.filter(isMatch);
    if (!this.ends || this.view === "bottom-up") return methods;
    const listed = new Set(methods.map((it) => it.key));
    const all = MEMOS.uncutMethods(MEMOS.zoomedUncut(this.focus, undefined));
    const more = all.filter((it) => isMatch(it) && !listed.has(it.key));
    return [...methods, ...more.map((it) => ({ ...it, self: measureOf([0]) }))];
  }

  /** The index of the selected method's name, or else that of the one with the most self time. */
  get method() {
    const { stacks } = this.recording;
    const chosen = stacks.numberOfName.get(this.state.method);
    if (chosen !== undefined) return chosen;
    const methods = this.methods.filter(({ key }) => key !== stacks.nameOf[stacks.withoutJava]);
    return methods.sort((a, b) => b.self.amount - a.self.amount)[0]?.key ?? stacks.nameOf[0];
  }

  get callersAndCallees() {
    const { method, recording, selection } = this;
    const isSynthetic = method === recording.stacks.nameOf[recording.stacks.withoutJava];
    const profile = isSynthetic ? this.selfProfile : selection.profile;
    return [MEMOS.callers(profile, method, true), MEMOS.callees(profile, method, false)];
  }

  get lines() {
    return MEMOS.lines(this.selfProfile, this.method);
  }

  get found() {
    return this.searcher.find(this.state.search.trim(), this.state.regex !== "");
  }

  /** Whether each stack has a frame that matches the search. */
  get matchingStacks() {
    const { matchMask } = this.found;
    return matchMask && MEMOS.matchingStacks(this.recording.stacks, matchMask);
  }

  /** The part of the graph's profile whose stacks have a match. */
  get matched() {
    const mask = this.matchingStacks;
    return mask && MEMOS.matched(this.root.tree.profile, mask);
  }
}
