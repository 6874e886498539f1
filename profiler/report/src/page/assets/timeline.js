// Builds the timeline, which has the activity, the JVM's pauses and a lane for each pool or thread.
// Dragging over it selects a range.

import { byId, element, fieldById, hideTooltip, setPressed, showTooltip } from "./dom.js";
import { Histogram } from "./lanes.js";
import { changeDetector } from "./memo.js";
import { threadMask } from "./selection.js";
import { formatOffset } from "./text.js";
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
 * @import { Lane } from "./lanes.js"
 * @import { Range } from "./recording.js"
 * @import { Scene } from "./scene.js"
 */

const ACTIVITY_BUCKET_WIDTH = 3;
/** A pointer that moves fewer pixels than this has clicked, and not dragged. */
const DRAG_DISTANCE = 4;

/** @param {string} id */
function canvasById(id) {
  return /** @type {HTMLCanvasElement} */ (byId(id));
}

export class TimelineView {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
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
    byId("timeline").hidden = !recording.hasTime || state.timeline === "hidden";
    if (byId("timeline").hidden) return;
    fieldById("from").value = state.from;
    fieldById("to").value = state.to;
    const { from, to } = this.shownRange;
    byId("zoom-in").hidden = !this.isDragged || to - from > 0.99 * (window.to - window.from);
    byId("zoom-out").hidden = state.window === "";
    this.showRange(this.isDragged ? this.shownRange : undefined);

    const width = byId("axis").clientWidth;
    const hasNewAxis = this.hasNewAxis(window, width, palette);
    if (hasNewAxis) {
      paintAxis(canvasById("axis"), scene);
      paintStalls(canvasById("stalls"), scene);
    }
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
    if (this.hasNewLanes(scene.lanes, state.lanes, palette)) this.buildLanes();
    else if (hasNewAxis) for (const canvas of this.inSight) this.paintLane(canvas);
    if (this.hasNewLegend(scene.eventOfThreads, palette)) this.buildLegend();
    this.markChosenLanes();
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
    const { lanes, state } = this.scene;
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
    const { recording, eventOfThreads, palette, store } = this.scene;
    const present = new Set(eventOfThreads.data.hasStates ? eventOfThreads.rows.states : []);
    const entries = [...present]
      .sort()
      .filter((it) => it > 0)
      .map((number) => {
        const [name, title] = recording.data.states[number - 1];
        return element(
          "button",
          { value: name, title, onclick: () => store.toggle("state", name) },
          palette.swatch(name),
          name,
        );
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
    const { recording, state } = this.scene;
    const isChosen = threadMask(recording, state.threads);
    for (const [canvas, lane] of this.lanes) {
      const track = /** @type {HTMLElement} */ (/** @type {HTMLElement} */ (canvas).parentElement);
      track.classList.toggle("left-out", !lane.threads.some((thread) => isChosen[thread]));
      track.classList.toggle("chosen", lane.choice === state.threads);
    }
    for (const button of byId("states").querySelectorAll("button"))
      setPressed(button, button.value === state.state);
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
    if (!lane) return;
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
    const activity = describeActivity(scene, scene.event, [scene.kept], range);
    return [moment, ...activity, ...scene.event.describeLosses(range)];
  }

  /**
   * Selects the wait or the pause under the pointer, or clears the range if there is none. A click
   * on a pool expands it, since only a thread's lane shows single waits.
   * @param {PointerEvent} pointer
   */
  click({ target, clientX }) {
    const { scene } = this;
    const { store, eventOfThreads: event } = scene;
    const lane = this.lanes.get(target);
    if (lane?.members.length) return store.change({ lanes: lane.choice });
    const isThread = lane !== undefined;
    const rows = isThread ? event.rows : scene.recording.stalls;
    let row = -1;
    if (isThread) row = sumInRange(scene, event, lane.rows, this.timeAt(clientX, 1)).row;
    else if (target === byId("stalls"))
      row = stallAt(scene, this.timeAt(clientX, ACTIVITY_BUCKET_WIDTH));
    if (row < 0 || rows.durations[row] === 0) return store.change({ from: "", to: "" });
    const [from, to] = [0, rows.durations[row]].map((it) =>
      formatOffset(rows.starts[row] + it, 1e3),
    );
    const ofThread = isThread && {
      threads: lane.choice,
      event: event.data.name,
      waiters: "",
      waitingIn: "",
    };
    store.change({ from, to, ...ofThread });
  }
}
