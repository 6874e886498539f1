// The flame graph: paints the rows that are on the screen, and follows the pointer and the keys.

import { describeBox, lookOf } from "./details.js";
import { byId, element, hideTooltip, penFor, showTooltip } from "./dom.js";
import { Layout } from "./layout.js";
import { changeDetector } from "./memo.js";
import { CHANGE_LOOKS, KIND_LOOKS } from "./palette.js";

/**
 * @import { Box } from "./boxes.js"
 * @import { Look } from "./details.js"
 * @import { Placed } from "./layout.js"
 * @import { Scene } from "./scene.js"
 */

const ROW_HEIGHT = 18;
const MIN_TEXT_WIDTH = 22;
const TEXT_MARGIN = 4;
const MIN_MATCH_WIDTH = 3;
/** The strip at the top that shows where matches are, however far down. */
const STRIP_HEIGHT = 6;
/** @type {Record<string, [across: number, down: number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class GraphView {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    this.frame = byId("graph");
    this.canvas = /** @type {HTMLCanvasElement} */ (this.frame.firstElementChild);
    this.spacer = /** @type {HTMLElement} */ (this.frame.lastElementChild);
    this.layout = new Layout(scene.focus, undefined, 0);
    /** @type {ReturnType<Layout["matches"]>} */
    this.matches = [];
    /** Where the keys are. @type {Placed | undefined} */
    this.cursor = undefined;
    /** @type {WeakMap<Box, Look>} */
    this.looks = new WeakMap();
    this.hasNewLayout = changeDetector();
    this.hasNewPlace = changeDetector();
    this.hasNewMatches = changeDetector();
    this.frame.onscroll = () => this.paint();
    new ResizeObserver(() => this.render()).observe(this.frame);
    this.listenToPointer();
    this.frame.onkeydown = (event) => this.handleKey(event);
    this.frame.onfocus = () => this.frame.matches(":focus-visible") && this.moveCursor(this.cursor);
    this.frame.onblur = () => this.paint();
  }

  render() {
    const { scene, frame } = this;
    if (scene.view === "requests") return;
    const [callers, focus] =
      scene.view === "method" ? scene.callersAndCallees : [undefined, scene.focus];
    if (this.hasNewLayout(focus, frame.clientWidth, frame.clientHeight)) {
      this.layout = new Layout(focus, callers, frame.clientWidth);
      this.cursor = this.layout.rows[this.layout.focusRow]?.[0];
      this.spacer.style.height = `${Math.max(STRIP_HEIGHT + this.layout.rows.length * ROW_HEIGHT - frame.clientHeight, 0)}px`;
      this.describeCursor();
    }
    if (this.hasNewPlace(scene.view, scene.event, focus.address, focus.name, callers))
      this.scrollToFocus();
    const [{ marks }, { matched }] = [scene.found, scene];
    if (this.hasNewMatches(this.layout, matched)) {
      this.matches = marks && matched && !callers ? this.layout.matches(marks, matched.amount) : [];
    }
    this.paint();
    this.renderLegend();
  }

  scrollToFocus() {
    const { frame, layout } = this;
    const top = layout.focusRow * ROW_HEIGHT;
    const isInSight = top >= frame.scrollTop && top < frame.scrollTop + frame.clientHeight / 2;
    if (this.scene.view === "method") frame.scrollTop = top - frame.clientHeight / 2;
    else if (!isInSight) frame.scrollTop = top - 3 * ROW_HEIGHT;
  }

  /** @param {Box} box */
  look(box) {
    const look = this.looks.get(box) ?? lookOf(box, this.scene.event, this.scene.selection.weight);
    this.looks.set(box, look);
    return look;
  }

  renderLegend() {
    const { stacks } = this.scene.recording;
    const kinds = new Set(stacks.frames.map((frame) => frame[3]));
    const { difference } = this.scene.event.data;
    const hasLoss = difference?.uncertainty.lostFall || difference?.uncertainty.lostRise;
    const looks = difference
      ? Object.entries(CHANGE_LOOKS)
          .filter(([, [, sign]]) => hasLoss || sign !== "?")
          .map(([direction, [colour, sign]]) => [`${sign} ${direction}`, colour])
      : Object.entries(KIND_LOOKS)
          .filter(
            ([kind]) => kinds.has(kind) && !["marker", "thread", "native method"].includes(kind),
          )
          .map(([kind, [colour]]) => [kind, colour]);
    const entries = looks.map(([title, colour]) => {
      const entry = element("li", {}, title);
      entry.style.background = `var(${colour})`;
      return entry;
    });
    byId("legend").replaceChildren(...entries);
  }

  paint() {
    const { clientWidth, clientHeight, scrollTop } = this.frame;
    const { palette, found, view } = this.scene;
    const pen = penFor(this.canvas, clientWidth, clientHeight);
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    const visible = this.layout.rows.slice(first, first + clientHeight / ROW_HEIGHT + 2).flat();
    /** @type {(place: {row: number, left: number, width: number}, least?: number) => [number, number, number, number]} */
    const area = ({ row, left, width }, least = 0) => [
      Math.min(left, clientWidth - least),
      STRIP_HEIGHT + row * ROW_HEIGHT - scrollTop,
      Math.max(width > 2 ? width - 1 : width, least),
      ROW_HEIGHT - 1,
    ];
    for (const placed of visible) {
      const isMatch = found.marks?.[placed.box.name];
      pen.globalAlpha = isMatch || !(found.marks || placed.isAboveFocus) ? 1 : 0.45;
      pen.fillStyle = palette.colour(isMatch ? "--match" : this.look(placed.box).colour);
      pen.fillRect(...area(placed));
    }
    pen.globalAlpha = 1;
    pen.fillStyle = palette.colour("--match-edge");
    for (const match of this.matches) {
      const [left, top, width, height] = area(match, MIN_MATCH_WIDTH);
      if (match.width < MIN_MATCH_WIDTH) pen.fillRect(left, top, width, height);
      else pen.fillRect(left, top + height - 2, width, 2);
    }
    pen.fillStyle = pen.strokeStyle = palette.colour("--text");
    for (const placed of visible) {
      if (placed.width >= MIN_TEXT_WIDTH) this.label(pen, placed.box, area(placed));
    }
    const isOutlined = view === "method" || this.frame.matches(":focus-visible");
    if (this.cursor && isOutlined) {
      const [left, top, width, height] = area(this.cursor, MIN_MATCH_WIDTH);
      pen.lineWidth = 2;
      pen.strokeRect(left + 1, top + 1, width - 2, height - 2);
    }
    pen.clearRect(0, 0, clientWidth, STRIP_HEIGHT);
    pen.fillStyle = palette.colour("--match-edge");
    for (const [left, , width] of this.matches.map((match) => area(match, MIN_MATCH_WIDTH))) {
      pen.fillRect(left, 1, width, STRIP_HEIGHT - 2);
    }
  }

  /**
   * Where room is short, the package goes first, since it says the least, then the figures, and
   * then the class.
   * @param {CanvasRenderingContext2D} pen
   * @param {Box} box
   * @param {number[]} area
   */
  label(pen, box, [left, top, width, height]) {
    const widthOf = (/** @type {string} */ text) => pen.measureText(text).width;
    const { sign } = this.look(box);
    const room = Math.max(width - 2 * TEXT_MARGIN - widthOf(sign), 1);
    const short = this.scene.recording.stacks.shortName(box.name);
    const shortWidth = widthOf(short);
    const figures =
      this.look(box).figures.find((it) => shortWidth + widthOf(it) + 12 <= room) ?? "";
    let name = widthOf(box.title) + widthOf(figures) + 12 <= room ? box.title : short;
    if (shortWidth > room) name = this.scene.recording.stacks.shortestName(box.name);
    const tooWide = widthOf(name) / room;
    if (tooWide > 1) name = `${name.slice(0, Math.max(name.length / tooWide - 2, 1))}…`;
    const middle = top + height / 2 + 0.5;
    pen.textAlign = "left";
    pen.fillText(sign + name, left + TEXT_MARGIN, middle, width - 2 * TEXT_MARGIN);
    pen.textAlign = "right";
    pen.globalAlpha = 0.8;
    pen.fillText(figures, left + width - TEXT_MARGIN, middle);
    pen.globalAlpha = 1;
  }

  /** @param {Box} box */
  describe(box) {
    return describeBox(box, this.scene.event, this.scene.endedProfile.amount);
  }

  describeCursor() {
    const lines = this.cursor ? this.describe(this.cursor.box) : [];
    byId("cursor").replaceChildren(...lines.slice(0, 4).map((line) => element("span", {}, line)));
  }

  /** @param {Placed | undefined} placed */
  moveCursor(placed) {
    if (!placed) return;
    const { frame } = this;
    const top = placed.row * ROW_HEIGHT;
    frame.scrollTop = Math.min(
      Math.max(frame.scrollTop, STRIP_HEIGHT + top + ROW_HEIGHT - frame.clientHeight),
      top,
    );
    this.cursor = placed;
    this.describeCursor();
    this.paint();
  }

  /**
   * @param {Box} box
   * @param {boolean} wantsMethod
   */
  choose(box, wantsMethod) {
    const { store, view } = this.scene;
    hideTooltip();
    if (wantsMethod || view === "method")
      store.change({ view: "method", method: box.title, zoom: "" });
    else store.change({ zoom: box.address });
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    if (!this.cursor || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in ARROWS) this.moveCursor(this.layout.beside(this.cursor, ...ARROWS[event.key]));
    else if (event.key === "Enter") this.choose(this.cursor.box, event.shiftKey);
    else return;
    event.preventDefault();
  }

  listenToPointer() {
    const under = (/** @type {MouseEvent} */ { offsetX, offsetY }) =>
      this.layout.at(
        Math.floor((offsetY - STRIP_HEIGHT + this.frame.scrollTop) / ROW_HEIGHT),
        offsetX,
      )?.box;
    this.canvas.onclick = (event) => {
      const box = under(event);
      if (box) this.choose(box, event.shiftKey || event.altKey);
    };
    this.canvas.onmouseleave = hideTooltip;
    this.canvas.onmousemove = (event) => {
      const box = under(event);
      this.canvas.style.cursor = box ? "pointer" : "";
      showTooltip(event, box ? this.describe(box) : []);
    };
  }
}
