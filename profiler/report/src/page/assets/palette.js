// The styles of frame kinds, changes and thread states. Each has a tag, a sign or a hatching as
// well as a colour, so that nobody has to tell them apart by colour alone.

import { element, resetCanvas } from "./dom.js";

/**
 * For each kind of frame, the CSS variable of its colour, and the tag that a wide box shows.
 * @type {Record<string, [colour: string, tag: string]>}
 */
export const KIND_STYLES = {
  interpreted: ["--interpreted", "interpreted"],
  C1: ["--c1", "C1"],
  C2: ["--c2", "C2"],
  Java: ["--c2", ""],
  inlined: ["--inlined", "inlined"],
  "native method": ["--stub", "native method"],
  stub: ["--stub", "stub"],
  native: ["--native", "native"],
  kernel: ["--kernel", "kernel"],
  class: ["--class", "class"],
  thread: ["--marker", "thread"],
  marker: ["--marker", ""],
};

/**
 * For each verdict on a change, the CSS variable of its colour, and its sign.
 * @type {Record<string, [colour: string, sign: string]>}
 */
export const CHANGE_STYLES = {
  more: ["--more", "▲"],
  less: ["--less", "▼"],
  "within noise": ["--marker", "~"],
  "may be lost samples": ["--marker", "?"],
};

const TILE = 6;
/**
 * The strokes that hatch each state's tile, as SVG paths.
 * @type {Record<string, string>}
 */
const HATCHES = {
  runnable: "M3.5 0v6",
  throttled: "M0 0l6 6",
  safepoint: "M0 0l6 6M0 6l6-6",
  lock: "M0 6l6-6",
  io: "M0 3.5h6",
  waiting: "M1 1.5h1M4 4.5h1",
  idle: "M0 3.5h2",
  queue: "M3.5 0v6M0 3.5h6",
};

/** Caches the colours and the hatchings of the current theme, for painting on canvases. */
export class Palette {
  constructor() {
    this.style = getComputedStyle(document.documentElement);
    /** @type {Map<string, string>} */
    this.colours = new Map();
    /** @type {Map<string, CanvasPattern>} */
    this.patterns = new Map();
    /** @type {Map<string, string>} */
    this.images = new Map();
  }

  /** @param {string} variable */
  colour(variable) {
    const colour = this.colours.get(variable) ?? this.style.getPropertyValue(variable);
    this.colours.set(variable, colour);
    return colour;
  }

  /** @param {string} state */
  tile(state) {
    const ctx = resetCanvas(element("canvas", {}), TILE, TILE);
    ctx.fillStyle = this.colour(`--${state}`);
    ctx.fillRect(0, 0, TILE + 1, TILE + 1);
    ctx.strokeStyle = this.colour("--hatch");
    ctx.stroke(new Path2D(HATCHES[state]));
    return ctx;
  }

  /**
   * Returns the hatched pattern with which a state is painted.
   * @param {string} state
   */
  fill(state) {
    let pattern = this.patterns.get(state);
    if (!pattern) {
      const ctx = this.tile(state);
      pattern = /** @type {CanvasPattern} */ (ctx.createPattern(ctx.canvas, "repeat"));
      pattern.setTransform(new DOMMatrix().scale(1 / devicePixelRatio));
      this.patterns.set(state, pattern);
    }
    return pattern;
  }

  /**
   * Returns the same pattern as a CSS image.
   * @param {string} state
   */
  image(state) {
    const image = this.images.get(state) ?? `url(${this.tile(state).canvas.toDataURL()})`;
    this.images.set(state, image);
    return image;
  }

  /**
   * Paints a bar in which each state is as wide as its amount.
   * @param {[state: string, amount: number][]} parts
   * @param {number} width
   */
  bar(parts, width) {
    const canvas = element("canvas", { className: "bar" });
    const height = 2 * TILE;
    const ctx = resetCanvas(canvas, width, height);
    canvas.style.width = `${width}px`;
    const all = parts.reduce((sum, [, amount]) => sum + amount, 0);
    let left = 0;
    for (const [state, amount] of parts) {
      ctx.fillStyle = this.fill(state);
      ctx.fillRect(left, 0, (width * amount) / all, height);
      left += (width * amount) / all;
    }
    return canvas;
  }

  /** @param {string} state */
  swatch(state) {
    return this.bar([[state, 1]], 3 * TILE);
  }
}
