// What the state means. Each step is worked out when a view asks, and kept until its inputs change.

import { Box } from "./boxes.js";
import { lanesOf } from "./lanes.js";
import { memo } from "./memo.js";
import { endsOfWaits, hasJavaStacks, lineTimes, methodTimes } from "./methods.js";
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

/** Of a request's length, shown on each side of it. */
const REQUEST_MARGIN = 0.04;

const selector = () =>
  memo(
    (/** @type {ConstructorParameters<typeof Selection>} */ ...given) => new Selection(...given),
  );
const ranger = () => memo((/** @type {number} */ from, /** @type {number} */ to) => ({ from, to }));

const STEPS = {
  palette: memo(
    (/** @type {boolean} */ _isDark, /** @type {number} */ _pixelRatio) => new Palette(),
  ),
  range: ranger(),
  window: ranger(),
  isState: memo(stateMask),
  kept: memo(filterRows),
  selection: selector(),
  keptInLanes: memo(filterRows),
  lanes: memo(lanesOf),
  keptOfRequests: memo(filterRows),
  selectionOfRequests: selector(),
  keptOfHolders: memo(filterRows),
  hasJava: memo(hasJavaStacks),
  endsOfWaits: memo(endsOfWaits),
  ended: memo((/** @type {Profile} */ profile, /** @type {Uint32Array | undefined} */ ends) =>
    profile.map((it) => it.endingAt(ends)),
  ),
  topDown: memo(Box.topDown),
  bottomUp: memo(Box.bottomUp),
  callers: memo(Box.ofMethod),
  callees: memo(Box.ofMethod),
  focus: memo((/** @type {Box} */ root, /** @type {string} */ address) => root.find(address)),
  zoomed: memo(zoomed),
  methods: memo(methodTimes),
  zoomedWhole: memo(zoomed),
  wholeMethods: memo(methodTimes),
  lines: memo(lineTimes),
  matchingStacks: memo((/** @type {Stacks} */ stacks, /** @type {Uint8Array} */ marks) =>
    stacks.lastWhere((frame) => marks[stacks.nameOfFrame[frame]] > 0),
  ),
  matched: memo((/** @type {Profile} */ profile, /** @type {Uint32Array} */ mask) =>
    profile.map((it) => it.only(mask)),
  ),
};

/**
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
    return STEPS.palette(this.isDark, devicePixelRatio);
  }

  get event() {
    return this.recording.event(this.state.event) ?? this.recording.events[0];
  }

  /** The event that tells most of what threads did. */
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
    return this.recording.requests.find((request) => request.id === this.state.request);
  }

  /** What was dragged, or else the time of the chosen request. @returns {Range} */
  get range() {
    const [from, to] = [this.state.from, this.state.to].map(parseOffset);
    const { request } = this;
    if (!this.recording.hasTime || (Number.isNaN(from) && Number.isNaN(to) && !request))
      return ALL_TIME;
    return STEPS.range(
      Number.isNaN(from) ? (request?.start ?? -Infinity) : from,
      Number.isNaN(to) ? (request?.end ?? Infinity) : to,
    );
  }

  /** The part that the timeline shows. @returns {Range} */
  get window() {
    const [from, to] = this.state.window.split(",").map(parseOffset);
    if (Number.isFinite(to - from) && from < to) return STEPS.window(from, to);
    const { request } = this;
    if (!request) return this.recording.range;
    const margin = (request.end - request.start) * REQUEST_MARGIN + 1;
    return STEPS.window(request.start - margin, request.end + margin);
  }

  get isState() {
    return STEPS.isState(this.recording, this.state.state);
  }

  get showsHolders() {
    return this.event.data.isOfLockHolders;
  }

  /**
   * @param {typeof filterRows} step
   * @param {RecordedEvent} event
   * @param {{threads?: string, request?: number, waiters?: string, waitingIn?: string}} instead
   */
  filter(step, event, instead) {
    const { route, context } = (instead.request ?? this.request) ? NO_FILTERS : this.state;
    const {
      threads = this.state.threads,
      request = this.request?.number ?? 0,
      waiters = "",
      waitingIn = "",
    } = instead;
    return step(this.recording, event, threads, route, context, request, waiters, waitingIn);
  }

  get kept() {
    const { waiters, waitingIn } = this.state;
    return this.filter(STEPS.kept, this.event, this.showsHolders ? { waiters, waitingIn } : {});
  }

  get selection() {
    return STEPS.selection(this.recording, this.event, this.kept, this.state.state, this.range);
  }

  /** Threads that are not chosen keep their lanes, so that they can be. */
  get lanes() {
    const kept = this.filter(STEPS.keptInLanes, this.eventOfThreads, { threads: "" });
    return STEPS.lanes(this.recording, this.eventOfThreads, kept, this.isState, !this.request);
  }

  /** Whether each request has a sample that passes the filters, by its number. */
  get hasRequest() {
    const kept = this.filter(STEPS.keptOfRequests, this.eventOfThreads, { request: 0 });
    return STEPS.selectionOfRequests(
      this.recording,
      this.eventOfThreads,
      kept,
      this.state.state,
      this.range,
    ).hasRequest;
  }

  /**
   * The samples of those who held up the chosen threads.
   * @param {string} waitingIn
   */
  holders(waitingIn) {
    const event = this.recording.holderEvent;
    const waiters = this.showsHolders ? this.state.waiters : this.state.threads;
    return (
      event && {
        event,
        kept: this.filter(STEPS.keptOfHolders, event, { threads: "", waiters, waitingIn }),
      }
    );
  }

  /** Where each stack ends for self time, if not at its last frame. */
  get ends() {
    if (!this.event.data.hasStates) return undefined;
    return STEPS.endsOfWaits(this.recording.stacks, STEPS.hasJava(this.selection.profile));
  }

  get endedProfile() {
    return STEPS.ended(this.selection.profile, this.ends);
  }

  get root() {
    return this.view === "bottom-up"
      ? STEPS.bottomUp(this.endedProfile)
      : STEPS.topDown(this.selection.profile);
  }

  /** The box that takes the whole width. */
  get focus() {
    return STEPS.focus(this.root, this.view === "method" ? "" : this.state.zoom);
  }

  get methods() {
    const { focus } = this;
    const ends = this.view === "bottom-up" ? undefined : this.ends;
    return STEPS.methods(focus.parent ? STEPS.zoomed(focus, ends) : this.endedProfile);
  }

  /** Those that match the search, with any that the waits' stacks have past their last Java frames. */
  get matchingMethods() {
    const isMatch = (/** @type {{key: number}} */ { key }) => this.found.marks?.[key];
    const methods = this.methods.filter(isMatch);
    if (!this.ends || this.view === "bottom-up") return methods;
    const listed = new Set(methods.map((it) => it.key));
    const all = STEPS.wholeMethods(STEPS.zoomedWhole(this.focus, undefined));
    const more = all.filter((it) => isMatch(it) && !listed.has(it.key));
    return [...methods, ...more.map((it) => ({ ...it, self: measureOf([0]) }))];
  }

  /** The one that is chosen, or else the one with most self time. */
  get method() {
    const { stacks } = this.recording;
    const chosen = stacks.numberOfName.get(this.state.method);
    if (chosen !== undefined) return chosen;
    const methods = this.methods.filter(({ key }) => key !== stacks.nameOf[stacks.withoutJava]);
    return methods.sort((a, b) => b.self.amount - a.self.amount)[0]?.key ?? stacks.nameOf[0];
  }

  get callersAndCallees() {
    const { method, recording, selection } = this;
    const isMadeUp = method === recording.stacks.nameOf[recording.stacks.withoutJava];
    const profile = isMadeUp ? this.endedProfile : selection.profile;
    return [STEPS.callers(profile, method, true), STEPS.callees(profile, method, false)];
  }

  get lines() {
    return STEPS.lines(this.endedProfile, this.method);
  }

  get found() {
    return this.searcher.find(this.state.search.trim(), this.state.regex !== "");
  }

  /** For each stack, whether it has a match. */
  get matchingStacks() {
    const { marks } = this.found;
    return marks && STEPS.matchingStacks(this.recording.stacks, marks);
  }

  /** Those stacks of the graph. */
  get matched() {
    const mask = this.matchingStacks;
    return mask && STEPS.matched(this.root.tree.profile, mask);
  }
}
