// Builds the timeline, which has the activity, the JVM's pauses and a lane for each pool or thread.
// Dragging over it selects a range.

import { CauseLanes } from "./cause-lanes.js";
import {
  byId,
  element,
  fieldById,
  hideTooltip,
  holdHeight,
  setAvailable,
  setPressed,
  showTooltip,
} from "./dom.js";
import { Histogram } from "./lanes.js";
import { changeDetector } from "./memo.js";
import { rangeFilter } from "./navigation.js";
import { formatDuration, formatOffset } from "./text.js";
import {
  describeActivity,
  describeLane,
  describeMoment,
  describeStall,
  stallAt,
  sumInRange,
} from "./timeline-details.js";
import {
  paintAxis,
  paintGaps,
  paintHistogram,
  paintLosses,
  paintMatched,
  paintStalls,
} from "./timeline-paint.js";

/**
 * @import { Rows } from "./data.js"
 * @import { Lane } from "./lanes.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Range } from "./recording.js"
 * @import { Scene } from "./scene.js"
 * @import { State } from "./state.js"
 */

const ACTIVITY_BUCKET_WIDTH = 3;
const LANE_FILTERS = /** @type {const} */ ([
  "service",
  "cause",
  "state",
  "route",
  "context",
  "peer",
  "file",
]);
/** A pointer that moves fewer pixels than this has clicked, and not dragged. */
const DRAG_DISTANCE = 4;

/** @param {string} id */
function canvasById(id) {
  return /** @type {HTMLCanvasElement} */ (byId(id));
}

export class TimelineView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.causeLanes = new CauseLanes(scene, navigator);
    /** @type {Map<EventTarget | null, Lane>} */
    this.lanes = new Map();
    /**
     * The canvases of the lanes that are in sight. A pool can have thousands of threads, so only
     * these are painted.
     * @type {Set<HTMLCanvasElement>}
     */
    this.inSight = new Set();
    this.observer = new IntersectionObserver((entries) => this.trackVisibility(entries), {
      root: byId("lanes"),
      rootMargin: "40px",
    });
    this.hasNewAxis = changeDetector();
    this.hasNewStalls = changeDetector();
    this.hasNewLaneAxis = changeDetector();
    this.hasNewActivity = changeDetector();
    this.hasNewLanes = changeDetector();
    this.hasNewLegend = changeDetector();
    byId("stalls-row").hidden = scene.recording.stalls.length === 0;
    new ResizeObserver(() => this.render()).observe(byId("axis"));
    const { store } = scene;
    for (const key of ["from", "to"]) {
      byId(key).onchange = () => store.change({ [key]: fieldById(key).value.trim() });
    }
    byId("zoom-in").onclick = () => {
      const { from, to } = this.shownRange;
      store.change({ window: [from, to].map((it) => formatOffset(it, (to - from) / 1000)).join() });
    };
    byId("zoom-out").onclick = () => store.change({ window: "" });
    byId("longest-stall").onclick = () =>
      this.selectRow(scene.recording.stalls, stallAt(scene, scene.window), {});
    this.listenToPointer();
  }

  get shownRange() {
    const { range, window } = this.scene;
    return { from: Math.max(range.from, window.from), to: Math.min(range.to, window.to) };
  }

  get isDragged() {
    return this.scene.state.from !== "" || this.scene.state.to !== "";
  }

  render() {
    const { scene } = this;
    const { state, recording, window, palette } = scene;
    byId("timeline").hidden =
      !recording.hasTime || state.timeline === "hidden" || scene.view === "path";
    if (byId("timeline").hidden) return;
    fieldById("from").value = state.from;
    fieldById("to").value = state.to;
    const { from, to } = this.shownRange;
    const hasRange = this.isDragged && from < to;
    setAvailable(byId("zoom-in"), hasRange && to - from <= 0.99 * (window.to - window.from));
    setAvailable(byId("zoom-out"), state.window !== "");
    this.showRange(hasRange ? this.shownRange : undefined);

    const width = byId("axis").clientWidth;
    if (this.hasNewAxis(window, width, palette)) paintAxis(canvasById("axis"), scene);
    if (this.hasNewStalls(window, width, palette, scene.stalls)) this.paintStalls();
    this.causeLanes.render(width);
    if (
      this.hasNewActivity(
        window,
        width,
        palette,
        scene.kept,
        scene.selectedStates,
        scene.matchingStacks,
      )
    )
      this.paintActivity(width);
    if (this.hasNewLegend(scene.eventOfThreads, palette)) this.buildLegend();
    for (const button of byId("states").querySelectorAll("button"))
      setPressed(button, button.value === state.state);
    // Beside a list, the lanes of the causes take the place of the threads' lanes.
    byId("lanes").hidden = scene.showsList && !byId("cause-lanes").hidden;
    if (byId("lanes").hidden) return;
    const hasNewAxis = this.hasNewLaneAxis(window, width, palette);
    if (this.hasNewLanes(scene.lanes, state.lanes, palette)) this.buildLanes();
    else if (hasNewAxis) for (const canvas of this.inSight) this.paintLane(canvas);
    this.markChosenLanes();
  }

  paintStalls() {
    const { scene } = this;
    const longest = stallAt(scene, scene.window);
    paintStalls(canvasById("stalls"), scene, longest);
    const { stalls, states } = scene.recording;
    const what = states[stalls.states[longest]] === "throttled" ? "Throttled" : "Paused";
    byId("longest-stall").textContent =
      longest < 0 ? "Not paused" : `${what} for up to ${formatDuration(stalls.weights[longest])}`;
    setAvailable(byId("longest-stall"), longest >= 0);
  }

  /**
   * Shades the timeline outside a range, or removes the shading.
   * @param {Range | undefined} range
   */
  showRange(range) {
    const { from, to } = this.scene.window;
    byId("shades").hidden = !range;
    if (!range) return;
    const [before, after] = /** @type {HTMLElement[]} */ ([...byId("shades").children]);
    before.style.width = `${(100 * Math.min(range.from - from, to - from)) / (to - from)}%`;
    after.style.width = `${(100 * Math.min(to - range.to, to - from)) / (to - from)}%`;
  }

  /** @param {number} width */
  paintActivity(width) {
    const { scene } = this;
    const { recording, event, selectedStates, matchingStacks } = scene;
    const { states, stacks } = event.rows;
    const count = Math.ceil(width / ACTIVITY_BUCKET_WIDTH);
    const histogramOf = (/** @type {(row: number) => unknown} */ passes) =>
      new Histogram(recording, event, [scene.kept], passes, scene.window, count);
    const histogram = histogramOf((row) => selectedStates[states[row]]);
    const ctx = paintHistogram(
      canvasById("activity"),
      scene,
      histogram,
      histogram.peak,
      event.data.unit === "time" ? undefined : "--amount",
    );
    paintGaps(ctx, scene);
    paintLosses(ctx, scene);
    if (matchingStacks) {
      paintMatched(
        ctx,
        scene,
        histogramOf((row) => selectedStates[states[row]] && matchingStacks[stacks[row]]),
        histogram.peak,
      );
    }
    byId("activity-name").textContent = event.data.name;
    byId("activity-peak").textContent =
      `up to ${event.formatRate(histogram.peak, histogram.bucketNanos)}`;
  }

  buildLanes() {
    const { lanes, state, request } = this.scene;
    // A filter leaves fewer lanes, and all that lies beneath them would move up under the pointer.
    holdHeight(byId("lanes"), !request && LANE_FILTERS.some((key) => state[key] !== ""));
    const hadFocus =
      document.activeElement?.matches("#lanes .opener") &&
      document.activeElement.getAttribute("value");
    this.observer.disconnect();
    this.lanes.clear();
    this.inSight.clear();
    const rows = document.createDocumentFragment();
    for (const lane of lanes) {
      const isOpen = lane.members.length > 0 && lane.choice === state.lanes;
      rows.append(this.laneRow(lane, lane.members.length > 0 ? "pool" : "", isOpen));
      for (const member of isOpen ? lane.members : [])
        rows.append(this.laneRow(member, "member", false));
    }
    byId("lanes").replaceChildren(rows);
    for (const opener of byId("lanes").querySelectorAll("button")) {
      if (opener.value === hadFocus) opener.focus();
    }
  }

  buildLegend() {
    const { recording, eventOfThreads, palette } = this.scene;
    const present = new Set(eventOfThreads.data.hasStates ? eventOfThreads.rows.states : []);
    const entries = [...present]
      .sort()
      .filter((it) => it > 0)
      .map((number) => {
        const [name, title] = recording.data.states[number - 1];
        const onclick = () =>
          this.navigator.setFilter("state", this.scene.state.state === name ? "" : name);
        return element("button", { value: name, title, onclick }, palette.swatch(name), name);
      });
    byId("states").replaceChildren(...entries);
  }

  /**
   * @param {Lane} lane
   * @param {string} kind
   * @param {boolean} isOpen
   */
  laneRow(lane, kind, isOpen) {
    const { store } = this.scene;
    const canvas = element("canvas", {});
    this.lanes.set(canvas, lane);
    this.observer.observe(canvas);
    const opener =
      kind === "pool" &&
      element(
        "button",
        {
          className: "opener",
          value: lane.choice,
          ariaExpanded: String(isOpen),
          ariaLabel: `A lane for each thread of ${lane.title}`,
          onclick: () => store.toggle("lanes", lane.choice),
        },
        isOpen ? "▾" : "▸",
      );
    const onclick = () => store.toggle("threads", lane.choice);
    const name = element(
      "button",
      { className: "lane-name", title: lane.title, onclick },
      lane.title,
    );
    return element(
      "div",
      { className: `track ${kind}` },
      element("div", { className: "label" }, opener, name),
      canvas,
    );
  }

  markChosenLanes() {
    const { state, selectedThreads: isChosen } = this.scene;
    for (const [canvas, lane] of this.lanes) {
      const track = /** @type {HTMLElement} */ (/** @type {HTMLElement} */ (canvas).parentElement);
      track.classList.toggle("left-out", !lane.threads.some((thread) => isChosen[thread]));
      track.classList.toggle("chosen", lane.choice === state.threads);
    }
  }

  /** @param {IntersectionObserverEntry[]} entries */
  trackVisibility(entries) {
    for (const { target, isIntersecting } of entries) {
      const canvas = /** @type {HTMLCanvasElement} */ (target);
      if (isIntersecting) {
        this.inSight.add(canvas);
        this.paintLane(canvas);
      } else {
        this.inSight.delete(canvas);
      }
    }
  }

  /** @param {HTMLCanvasElement} canvas */
  paintLane(canvas) {
    const { recording, eventOfThreads: event, window } = this.scene;
    const lane = this.lanes.get(canvas);
    if (!lane || canvas.clientWidth === 0) return;
    const histogram = new Histogram(
      recording,
      event,
      lane.rows,
      () => true,
      window,
      canvas.clientWidth,
    );
    const isAmount = event.data.unit !== "time";
    // A thread's lane is full when the thread is active throughout a bucket. A pool's lane is full
    // in the pool's busiest bucket.
    const full = isAmount
      ? histogram.peak
      : Math.max(lane.members.length > 0 ? histogram.peak : 0, histogram.bucketNanos);
    paintHistogram(canvas, this.scene, histogram, full, isAmount ? "--amount" : undefined);
  }

  /**
   * Returns the range of time that lies under some pixels around a position on the screen.
   * @param {number} clientX
   * @param {number} pixels
   * @returns {Range}
   */
  timeAt(clientX, pixels) {
    const { left, width } = byId("axis").getBoundingClientRect();
    const { from, to } = this.scene.window;
    const pixel = (to - from) / width;
    const middle = from + Math.min(Math.max(clientX - left, 0), width) * pixel;
    return { from: middle - (pixel * pixels) / 2, to: middle + (pixel * pixels) / 2 };
  }

  listenToPointer() {
    const tracks = byId("tracks");
    /** @type {PointerEvent | undefined} */
    let down;
    /** @param {PointerEvent} pointer */
    const dragged = (pointer) => {
      if (!down || Math.abs(pointer.clientX - down.clientX) < DRAG_DISTANCE) return undefined;
      const [from, to] = [down, pointer]
        .map((it) => this.timeAt(it.clientX, 0).from)
        .sort((a, b) => a - b);
      return { from, to };
    };
    tracks.onpointerdown = (pointer) => {
      if (pointer.button !== 0 || !(pointer.target instanceof HTMLCanvasElement)) return;
      down = pointer;
      pointer.target.setPointerCapture(pointer.pointerId);
    };
    tracks.onpointermove = (pointer) => {
      const range = dragged(pointer);
      if (range) this.showRange(range);
      showTooltip(pointer, range ? [] : this.describe(pointer));
    };
    tracks.onpointerleave = hideTooltip;
    tracks.onpointercancel = () => {
      down = undefined;
      this.render();
    };
    tracks.onpointerup = (pointer) => {
      const range = dragged(pointer);
      const wasDown = down !== undefined;
      down = undefined;
      if (range) {
        const pixel = this.timeAt(0, 1);
        const [from, to] = [range.from, range.to].map((it) =>
          formatOffset(it, pixel.to - pixel.from),
        );
        this.scene.store.change({ from, to });
      } else if (wasDown) {
        this.click(pointer);
      }
      this.render();
    };
  }

  /** @param {PointerEvent} pointer */
  describe({ target, clientX }) {
    const { scene } = this;
    if (!(target instanceof HTMLCanvasElement)) return [];
    const lane = this.lanes.get(target);
    const range = this.timeAt(clientX, lane ? 1 : ACTIVITY_BUCKET_WIDTH);
    const moment = describeMoment(scene, range);
    if (lane) return [...describeLane(scene, lane, range), moment];
    if (target.id === "stalls") return [...describeStall(scene, range), moment];
    if (this.causeLanes.groups.has(target))
      return [...this.causeLanes.describe(target, range), moment];
    const activity = describeActivity(scene, scene.event, [scene.kept], range);
    return [moment, ...activity, ...scene.event.describeLosses(range)];
  }

  /**
   * Selects the wait, the pause or the cause under the pointer, or clears the range if there is none.
   * A click on a pool expands it, since only a thread's lane shows single waits.
   * @param {PointerEvent} pointer
   */
  click({ target, clientX }) {
    const { scene } = this;
    const { store, eventOfThreads: event } = scene;
    const lane = this.lanes.get(target);
    const near = this.timeAt(clientX, ACTIVITY_BUCKET_WIDTH);
    const group = this.causeLanes.groupAt(target, near);
    if (group) return this.navigator.showGroup(group);
    if (lane?.members.length) return store.change({ lanes: lane.choice });
    if (lane) {
      const { row } = sumInRange(scene, event, lane.rows, this.timeAt(clientX, 1));
      const changes = { threads: lane.choice, event: event.data.name, waiters: "", waitingIn: "" };
      return this.selectRow(event.rows, row, changes);
    }
    this.selectRow(
      scene.recording.stalls,
      target === byId("stalls") ? stallAt(scene, near) : -1,
      {},
    );
  }

  /**
   * Selects the time of a row along with other changes, or clears the range if the row has no length.
   * @param {Rows} rows
   * @param {number} row
   * @param {Partial<State>} changes
   */
  selectRow({ starts, durations }, row, changes) {
    const { store } = this.scene;
    if (row < 0 || durations[row] === 0) return store.change({ from: "", to: "" });
    store.change({
      ...rangeFilter({ start: starts[row], end: starts[row] + durations[row] }),
      ...changes,
    });
  }
}
