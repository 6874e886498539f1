// Paints the canvases of the timeline.

import { resetCanvas } from "./dom.js";
import { formatOffset } from "./text.js";

/**
 * @import { Histogram } from "./lanes.js"
 * @import { Scene } from "./scene.js"
 */

const TICK_DISTANCE = 90;
const MIN_STALL_WIDTH = 1.5;
const LOSS_HEIGHT = 5;

/** @param {HTMLCanvasElement} canvas */
function resetAtCssSize(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  return { ctx: resetCanvas(canvas, width, height), width, height };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 */
export function paintAxis(canvas, { window: { from, to }, palette }) {
  const { ctx, width, height } = resetAtCssSize(canvas);
  const least = Math.max(((to - from) * TICK_DISTANCE) / width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  ctx.fillStyle = palette.colour("--faint");
  for (let tick = 0; tick <= width / TICK_DISTANCE; tick++) {
    const time = (Math.ceil(from / step) + tick) * step;
    const x = Math.round(((time - from) / (to - from)) * width);
    const text = `${formatOffset(time + 0, step)} s`;
    ctx.fillRect(x, height / 2, 1, height / 2);
    if (x + 4 + ctx.measureText(text).width < width) ctx.fillText(text, x + 4, height / 2);
  }
}

/**
 * Paints a histogram as bars, with the states stacked on each other.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {Histogram} histogram
 * @param {number} full The weight that fills the height. A heavier bar is scaled down to fit.
 * @param {string} [colour] The CSS variable of one colour to use for all states.
 */
export function paintHistogram(canvas, { recording, palette }, histogram, full, colour) {
  const { ctx, width, height } = resetAtCssSize(canvas);
  const tops = new Float64Array(histogram.count).fill(height);
  const edge = (/** @type {number} */ bucket) =>
    Math.round((bucket * width * devicePixelRatio) / histogram.count) / devicePixelRatio;
  histogram.byState.forEach((weights, state) => {
    ctx.fillStyle = colour ? palette.colour(colour) : palette.fill(recording.states[state]);
    ctx.beginPath();
    for (let bucket = 0; bucket < histogram.count; bucket++) {
      if (weights[bucket] === 0) continue;
      const size = (weights[bucket] / Math.max(full, histogram.totals[bucket])) * height;
      tops[bucket] -= size;
      ctx.rect(edge(bucket), tops[bucket], edge(bucket + 1) - edge(bucket), size);
    }
    ctx.fill();
  });
  return ctx;
}

/**
 * Paints a line over the activity, at the height of the weight that matches the search.
 * @param {CanvasRenderingContext2D} ctx
 * @param {Scene} scene
 * @param {Histogram} matched
 * @param {number} full
 */
export function paintMatched(ctx, { palette }, matched, full) {
  const { clientWidth: width, clientHeight: height } = ctx.canvas;
  ctx.beginPath();
  matched.totals.forEach((weight, bucket) => {
    const y = height - 1 - (weight / full) * (height - 2);
    ctx.lineTo((bucket * width) / matched.count, y);
    ctx.lineTo(((bucket + 1) * width) / matched.count, y);
  });
  ctx.lineWidth = 1.5;
  ctx.strokeStyle = palette.colour("--match-edge");
  ctx.stroke();
}

/**
 * Marks the gaps between merged files as not recorded.
 * @param {CanvasRenderingContext2D} ctx
 * @param {Scene} scene
 */
export function paintGaps(ctx, { event, window: { from, to }, palette }) {
  const { clientWidth: width, clientHeight: height } = ctx.canvas;
  const { covered } = event.data;
  for (let index = 1; index < covered.length; index++) {
    const [left, right] = [covered[index - 1][1], covered[index][0]].map(
      (it) => ((it - from) / (to - from)) * width,
    );
    ctx.fillStyle = palette.colour("--line");
    ctx.fillRect(left, 0, right - left, height);
    ctx.fillStyle = palette.colour("--faint");
    if (right - left > 80) ctx.fillText("not recorded", Math.max(left, 0) + 6, height / 2);
  }
}

/**
 * Marks the times in which samples or stacks were lost, with a bar along the top.
 * @param {CanvasRenderingContext2D} ctx
 * @param {Scene} scene
 */
export function paintLosses(ctx, { event, window: { from, to }, palette }) {
  const scale = ctx.canvas.clientWidth / (to - from);
  const shown = event.data.losses.filter(({ start, end }) => start < to && end >= from);
  ctx.fillStyle = palette.colour("--lost");
  for (const { start, end } of shown) {
    const width = Math.max((end - start) * scale, MIN_STALL_WIDTH);
    ctx.fillRect((start - from) * scale, 0, width, LOSS_HEIGHT);
  }
  if (shown.length === 0) return;
  const first = Math.max(Math.min(...shown.map((it) => it.start)) - from, 0);
  ctx.fillText("lost", first * scale + 2, 3 * LOSS_HEIGHT);
}

/**
 * Paints the JVM's pauses and the times when it was throttled. Each is wide enough to see, however
 * short it was. Where several share a pixel, the longest is the tallest.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 */
export function paintStalls(
  canvas,
  { recording: { stalls, states }, window: { from, to }, palette },
) {
  const { ctx, width, height } = resetAtCssSize(canvas);
  const shown = [...stalls.starts.keys()].filter(
    (row) => stalls.starts[row] < to && stalls.starts[row] + stalls.durations[row] > from,
  );
  const longest = shown.reduce((most, row) => Math.max(most, stalls.weights[row]), 1);
  const scale = width / (to - from);
  for (const row of shown) {
    const size = Math.max(stalls.durations[row] * scale, MIN_STALL_WIDTH);
    // Most stalls are under a pixel wide, so their height shows their length.
    const tall = height * (0.25 + (0.75 * stalls.weights[row]) / longest);
    ctx.fillStyle = palette.fill(states[stalls.states[row]]);
    ctx.fillRect((stalls.starts[row] - from) * scale, height - tall, size, tall);
  }
}
