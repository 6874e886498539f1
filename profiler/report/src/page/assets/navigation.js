// The ways from one view to another. Each says which parts of the state it keeps, so that no filter
// follows the reader where it makes no sense, and going back restores what was there.

import { LIST_VIEWS } from "./scene.js";
import { DEFAULTS, fragmentOf, NO_FILTERS, parseState } from "./state.js";
import { formatOffset } from "./text.js";

/**
 * @import { Culprit } from "./data.js"
 * @import { FocusKeeper } from "./focus.js"
 * @import { Group, Request } from "./listing.js"
 * @import { Recording } from "./recording.js"
 * @import { Scene } from "./scene.js"
 * @import { State } from "./state.js"
 */

/** @type {Record<string, "graphZoom" | "bottomUpZoom" | undefined>} */
const ZOOM_KEYS = { "": "graphZoom", "bottom-up": "bottomUpZoom" };
/** Only the samples of an event with thread states can pass these filters. */
const FILTERS_OF_WAITS = { state: "", peer: "", file: "" };
const EXACT_NANOS = 1e3;
/** The stacks of a thread that is blamed for a collection are those of this long a time before it. */
const ALLOCATION_NANOS = 2e9;

/**
 * Returns the state in which a page opens: on its one trace, on its slow requests, or else on the
 * flame graph.
 * @param {Recording} recording
 * @returns {Partial<State>}
 */
export function openingState({ listing, events, wallEvent }) {
  if (events[0].data.difference?.showsIdle) return { state: "all" };
  const event = wallEvent?.data.name;
  const [slowest] = listing.requests;
  const isOfSlowest = (/** @type {Request} */ it) =>
    it === slowest || (it.trace !== "" && it.trace === slowest.trace);
  if (listing.data.isOfOneTrace && slowest && listing.requests.every(isOfSlowest)) {
    // Whoever writes one event of a request wants its stacks.
    const view = event && events.length > 1 ? "path" : "";
    return {
      event: event ?? "",
      view,
      request: listing.requests.length === 1 || view ? slowest.id : "",
    };
  }
  return listing.groups.some((it) => !it.isOfTasks) ? { event, view: "causes" } : {};
}

/**
 * Returns the filter that selects exactly this time.
 * @param {{start: number, end: number}} time
 */
export function rangeFilter({ start, end }) {
  return { from: formatOffset(start, EXACT_NANOS), to: formatOffset(end, EXACT_NANOS) };
}

/**
 * Returns the changes that lead from the view `left` to `view`. Each graph keeps its own zoom.
 * @param {State} state
 * @param {string} left
 * @param {string} view
 * @returns {Partial<State>}
 */
function zoomChanges(state, left, view) {
  if (view === left) return {};
  const [leftKey, key] = [ZOOM_KEYS[left], ZOOM_KEYS[view]];
  return {
    view,
    zoom: key ? state[key] : "",
    ...(leftKey && { [leftKey]: state.zoom }),
    ...(key && { [key]: "" }),
  };
}

export class Navigator {
  /**
   * @param {Scene} scene
   * @param {FocusKeeper} focusKeeper
   */
  constructor(scene, focusKeeper) {
    this.scene = scene;
    this.store = scene.store;
    this.focusKeeper = focusKeeper;
  }

  /**
   * Changes the state, and brings the view into sight and gives it the focus.
   * @param {Partial<State>} changes
   */
  go(changes) {
    this.store.change(changes);
    this.focusKeeper.reveal();
  }

  /**
   * Returns `state` with the reader's present choices of theme and layout.
   * @param {State} state
   */
  withPreferences(state) {
    const { theme, timeline, table, order, frames, regex } = this.scene.state;
    return { ...state, theme, timeline, table, order, frames, regex };
  }

  /**
   * Returns the changes that show another view with the same filters. Each graph keeps its own zoom.
   * @param {string} view
   * @returns {Partial<State>}
   */
  changesTo(view) {
    const { state, view: left } = this.scene;
    return zoomChanges(state, left, view);
  }

  /** @param {string} view */
  showView(view) {
    const { scene, store } = this;
    if (view === scene.view || !scene.canShow(view)) return;
    if (LIST_VIEWS.includes(view)) this.showList(view);
    else if (view === "method" && scene.showsGraph && scene.focus.parent)
      store.change({ ...this.changesTo(view), method: scene.focus.title });
    else store.change(this.changesTo(view));
  }

  /**
   * Shows a list. If a request or a culprit is open, the list gets the filters from before that.
   * @param {string} view
   * @param {Partial<State>} changes
   */
  showList(view, changes = {}) {
    let state = this.scene.state;
    while (state.back) state = parseState(state.back);
    const shown = state === this.scene.state ? this.scene.view : state.view;
    const left = { ...state, ...zoomChanges(state, shown, view) };
    const filters = left.request ? NO_FILTERS : view === "causes" ? { cause: "" } : {};
    this.store.change({ ...this.withPreferences(left), ...filters, view, request: "", ...changes });
  }

  /** @param {string} method */
  showMethod(method) {
    this.go({ ...this.changesTo("method"), method });
  }

  /**
   * Shows an event's graph, without the filters that none of its samples could pass.
   * @param {string} name
   */
  showEvent(name) {
    const { scene } = this;
    const hasStates = scene.recording.event(name)?.data.hasStates;
    const dropped = { ...FILTERS_OF_WAITS, state: scene.state.state === "all" ? "all" : "" };
    this.store.change({
      ...(!scene.showsGraph && this.changesTo("")),
      ...(!hasStates && dropped),
      event: name,
      waiters: "",
      waitingIn: "",
    });
  }

  /**
   * Sets a filter, and moves to an event and a view in which it has an effect.
   * @param {keyof typeof NO_FILTERS} key
   * @param {string} value
   */
  setFilter(key, value) {
    const { event, recording, view } = this.scene;
    const needsStates = key in FILTERS_OF_WAITS && value !== "" && !event.data.hasStates;
    const other = recording.wallEvent ?? recording.events.find((it) => it.data.hasStates);
    this.store.change({
      ...(view === "path" && this.changesTo("")),
      ...(view === "causes" && key === "cause" && { view: "requests" }),
      ...(needsStates && other && { event: other.data.name, waiters: "", waitingIn: "" }),
      [key]: value,
    });
  }

  clearFilters() {
    const { request, state } = this.scene;
    this.store.change({ ...NO_FILTERS, request: request ? state.request : "" });
  }

  /** @param {Group} group */
  showGroup(group) {
    this.showList("requests", { cause: group.worst.id });
    this.focusKeeper.reveal();
  }

  /**
   * Starts afresh with these changes, and remembers the present state for `goBack`.
   * @param {Partial<State>} changes
   * @param {Partial<State>} leftChanges These are made to the state that is remembered.
   */
  jump(changes, leftChanges = {}) {
    const back = fragmentOf({ ...this.scene.state, ...leftChanges }) || "view=";
    const event = this.scene.eventOfThreads.data.name;
    this.go({ ...this.withPreferences(DEFAULTS), event, back, ...changes });
  }

  /**
   * @param {Request} request
   * @param {Partial<State>} [leftChanges]
   */
  openRequest(request, leftChanges) {
    this.jump({ request: request.id, view: "path" }, leftChanges);
  }

  /**
   * Returns the filter that selects a thread, if the page has samples of it.
   * @param {string} name
   * @param {number} process
   */
  threadFilter(name, process) {
    const { recording } = this.scene;
    const thread = recording.data.threads[recording.threadNumber(name, process)];
    return thread && recording.threadFilter("thread", thread);
  }

  /**
   * Returns the state that shows what a thread did in a time, if the page has samples of the thread.
   * Virtual threads can share a name, so it keeps to a request if the thread has samples in that.
   * @param {{thread: string, start: number, end: number}} step
   * @param {number} process
   * @param {Request | undefined} request
   * @returns {Partial<State> | undefined}
   */
  stacksOfStep({ thread, start, end }, process, request) {
    const threads = this.threadFilter(thread, process);
    if (!threads) return undefined;
    const { recording, eventOfThreads } = this.scene;
    const isOwn =
      request && eventOfThreads.hasWork(request.number, recording.threadNumber(thread, process));
    const margin = (end - start) / 10;
    const { from, to } = rangeFilter({ start: start - margin, end: end + margin });
    const time = { ...rangeFilter({ start, end }), window: `${from},${to}` };
    return { threads, ...time, request: isOwn ? request.id : "" };
  }

  /**
   * Returns the state that shows the stacks by which a culprit held a request up, if the page has them.
   * @param {Request} victim
   * @param {Culprit} culprit
   * @returns {Partial<State> | undefined}
   */
  stacksOfCulprit(victim, culprit) {
    const { recording } = this.scene;
    const { holderEvent, listing } = recording;
    const own = listing.requests[culprit.request - 1];
    const threads = this.threadFilter(culprit.thread, culprit.process);
    if (culprit.role === "holder" && holderEvent)
      return threads ? { request: victim.id, event: holderEvent.data.name, threads } : undefined;
    if (!own && listing.data.lacksOtherRequests) return undefined;
    if (culprit.role !== "allocator") return this.stacksOfStep(culprit, culprit.process, own);
    if (!recording.event("alloc")) return undefined;
    if (own) return { request: own.id, event: "alloc" };
    const before = rangeFilter({ start: culprit.start - ALLOCATION_NANOS, end: culprit.end });
    return threads ? { threads, event: "alloc", ...before } : undefined;
  }

  /** Returns to the state from before the open request or culprit, or else to the requests. */
  goBack() {
    const { back } = this.scene.state;
    if (back) this.store.change(this.withPreferences(parseState(back)));
    else this.showList("requests");
    this.focusKeeper.reveal();
  }
}
