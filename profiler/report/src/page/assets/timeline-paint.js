// Paints the canvases of the timeline.

import { penFor } from "./dom.js";
import { formatOffset } from "./text.js";

/**
 * @import { Steps } from "./lanes.js"
 * @import { Scene } from "./scene.js"
 */

const TICK_DISTANCE = 90;
const MIN_STALL_WIDTH = 1.5;
const LOSS_HEIGHT = 5;

/** @param {HTMLCanvasElement} canvas */
function prepare(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  return { pen: penFor(canvas, width, height), width, height };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 */
export function paintAxis(canvas, { window: { from, to }, palette }) {
  const { pen, width, height } = prepare(canvas);
  const least = Math.max(((to - from) * TICK_DISTANCE) / width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  pen.fillStyle = palette.colour("--faint");
  for (let tick = 0; tick <= width / TICK_DISTANCE; tick++) {
    const time = (Math.ceil(from / step) + tick) * step;
    const x = Math.round(((time - from) / (to - from)) * width);
    const text = `${formatOffset(time + 0, step)} s`;
    pen.fillRect(x, height / 2, 1, height / 2);
    if (x + 4 + pen.measureText(text).width < width) pen.fillText(text, x + 4, height / 2);
  }
}

/**
 * Stacks the states up in each step.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {Steps} steps
 * @param {number} full The weight that fills the height. A step that has more is squeezed.
 * @param {string} [only] The CSS variable of one colour for all.
 */
export function paintSteps(canvas, { recording, palette }, steps, full, only) {
  const { pen, width, height } = prepare(canvas);
  const tops = new Float64Array(steps.count).fill(height);
  const edge = (/** @type {number} */ step) =>
    Math.round((step * width * devicePixelRatio) / steps.count) / devicePixelRatio;
  steps.byState.forEach((weights, state) => {
    pen.fillStyle = only ? palette.colour(only) : palette.fill(recording.states[state]);
    pen.beginPath();
    for (let step = 0; step < steps.count; step++) {
      if (weights[step] === 0) continue;
      const size = (weights[step] / Math.max(full, steps.totals[step])) * height;
      tops[step] -= size;
      pen.rect(edge(step), tops[step], edge(step + 1) - edge(step), size);
    }
    pen.fill();
  });
  return pen;
}

/**
 * A line over the activity, at the height of what matches the search.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 * @param {Steps} matched
 * @param {number} full
 */
export function paintMatched(pen, { palette }, matched, full) {
  const { clientWidth: width, clientHeight: height } = pen.canvas;
  pen.beginPath();
  matched.totals.forEach((weight, step) => {
    const y = height - 1 - (weight / full) * (height - 2);
    pen.lineTo((step * width) / matched.count, y);
    pen.lineTo(((step + 1) * width) / matched.count, y);
  });
  pen.lineWidth = 1.5;
  pen.strokeStyle = palette.colour("--match-edge");
  pen.stroke();
}

/**
 * Names the stretches between files that were merged.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 */
export function paintGaps(pen, { event, window: { from, to }, palette }) {
  const { clientWidth: width, clientHeight: height } = pen.canvas;
  const { covered } = event.data;
  for (let index = 1; index < covered.length; index++) {
    const [left, right] = [covered[index - 1][1], covered[index][0]].map(
      (it) => ((it - from) / (to - from)) * width,
    );
    pen.fillStyle = palette.colour("--line");
    pen.fillRect(left, 0, right - left, height);
    pen.fillStyle = palette.colour("--faint");
    if (right - left > 80) pen.fillText("not recorded", Math.max(left, 0) + 6, height / 2);
  }
}

/**
 * Marks the times in which samples or stacks were lost, with a bar along the top.
 * @param {CanvasRenderingContext2D} pen
 * @param {Scene} scene
 */
export function paintLosses(pen, { event, window: { from, to }, palette }) {
  const scale = pen.canvas.clientWidth / (to - from);
  const shown = event.data.losses.filter(({ start, end }) => start < to && end >= from);
  pen.fillStyle = palette.colour("--lost");
  for (const { start, end } of shown) {
    const width = Math.max((end - start) * scale, MIN_STALL_WIDTH);
    pen.fillRect((start - from) * scale, 0, width, LOSS_HEIGHT);
  }
  if (shown.length === 0) return;
  const first = Math.max(Math.min(...shown.map((it) => it.start)) - from, 0);
  pen.fillText("lost", first * scale + 2, 3 * LOSS_HEIGHT);
}

/**
 * However short, each is wide enough to see. Where several share a pixel, the longest is on top.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 */
export function paintStalls(
  canvas,
  { recording: { stalls, states }, window: { from, to }, palette },
) {
  const { pen, width, height } = prepare(canvas);
  const shown = [...stalls.starts.keys()].filter(
    (row) => stalls.starts[row] < to && stalls.starts[row] + stalls.durations[row] > from,
  );
  const longest = shown.reduce((most, row) => Math.max(most, stalls.weights[row]), 1);
  const scale = width / (to - from);
  for (const row of shown) {
    const size = Math.max(stalls.durations[row] * scale, MIN_STALL_WIDTH);
    // Its height tells its length, where its width cannot.
    const tall = height * (0.25 + (0.75 * stalls.weights[row]) / longest);
    pen.fillStyle = palette.fill(states[stalls.states[row]]);
    pen.fillRect((stalls.starts[row] - from) * scale, height - tall, size, tall);
  }
}
