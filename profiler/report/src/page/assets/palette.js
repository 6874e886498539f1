// How kinds of frames and states of threads look. Each has a second sign beside its colour.

import { element, penFor } from "./dom.js";

/** The CSS variable of each kind's colour, and the tag that a wide frame has. @type {Record<string, [colour: string, tag: string]>} */
export const KIND_LOOKS = {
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

/** @type {Record<string, [colour: string, sign: string]>} */
export const CHANGE_LOOKS = {
  more: ["--more", "▲"],
  less: ["--less", "▼"],
  "within noise": ["--marker", "~"],
  "may be lost samples": ["--marker", "?"],
};

const TILE = 6;
/** The strokes in each state's tile, as SVG paths. @type {Record<string, string>} */
const HATCHES = {
  runnable: "M3.5 0v6",
  throttled: "M0 0l6 6",
  safepoint: "M0 0l6 6M0 6l6-6",
  lock: "M0 6l6-6",
  io: "M0 3.5h6",
  waiting: "M1 1.5h1M4 4.5h1",
  idle: "M0 3.5h2",
};

/** The colours of the theme that is on now. */
export class Palette {
  constructor() {
    this.style = getComputedStyle(document.documentElement);
    /** @type {Map<string, string>} */
    this.colours = new Map();
    /** @type {Map<string, CanvasPattern>} */
    this.patterns = new Map();
  }

  /** @param {string} variable */
  colour(variable) {
    const colour = this.colours.get(variable) ?? this.style.getPropertyValue(variable);
    this.colours.set(variable, colour);
    return colour;
  }

  /** @param {string} state */
  fill(state) {
    let pattern = this.patterns.get(state);
    if (!pattern) {
      const tile = element("canvas", {});
      const pen = penFor(tile, TILE, TILE);
      pen.fillStyle = this.colour(`--${state}`);
      pen.fillRect(0, 0, TILE + 1, TILE + 1);
      pen.strokeStyle = this.colour("--hatch");
      pen.stroke(new Path2D(HATCHES[state]));
      pattern = /** @type {CanvasPattern} */ (pen.createPattern(tile, "repeat"));
      pattern.setTransform(new DOMMatrix().scale(1 / devicePixelRatio));
      this.patterns.set(state, pattern);
    }
    return pattern;
  }

  /**
   * A bar of states, each as wide as its amount.
   * @param {[state: string, amount: number][]} parts
   * @param {number} width
   */
  bar(parts, width) {
    const [canvas, height] = [element("canvas", { className: "bar" }), 2 * TILE];
    const pen = penFor(canvas, width, height);
    canvas.style.width = `${width}px`;
    const all = parts.reduce((sum, [, amount]) => sum + amount, 0);
    let left = 0;
    for (const [state, amount] of parts) {
      pen.fillStyle = this.fill(state);
      pen.fillRect(left, 0, (width * amount) / all, height);
      left += (width * amount) / all;
    }
    return canvas;
  }

  /** @param {string} state */
  swatch(state) {
    return this.bar([[state, 1]], 3 * TILE);
  }
}
