// Paints the canvases of the timeline.

import { resetCanvas } from "./dom.js";
import { formatDuration, formatOffset, tickStep } from "./text.js";

/**
 * @import { Histogram } from "./lanes.js"
 * @import { Group } from "./listing.js"
 * @import { Scene } from "./scene.js"
 */

const TICK_DISTANCE = 90;
const MIN_STALL_WIDTH = 1.5;
const MIN_GROUP_WIDTH = 3;
const LOSS_HEIGHT = 5;
const TEXT_GAP = 5;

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
  const step = tickStep(((to - from) * TICK_DISTANCE) / width);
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
 * short it was. Where several share a pixel, the longest is the tallest. The longest of all gets its
 * length and its cause beside it.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {number} longest The row of the longest in sight, or -1 if there is none.
 */
export function paintStalls(canvas, scene, longest) {
  const { stalls, states, data } = scene.recording;
  const { window, palette } = scene;
  const { ctx, width, height } = resetAtCssSize(canvas);
  if (longest < 0) return;
  const scale = width / (window.to - window.from);
  const leftOf = (/** @type {number} */ row) => (stalls.starts[row] - window.from) * scale;
  const sizeOf = (/** @type {number} */ row) =>
    Math.max(stalls.durations[row] * scale, MIN_STALL_WIDTH);
  for (const row of scene.stalls) {
    if (leftOf(row) >= width || leftOf(row) + sizeOf(row) <= 0) continue;
    // Most stalls are under a pixel wide, so their height shows their length.
    const tall =
      height * (0.25 + (0.75 * stalls.weights[row]) / Math.max(stalls.weights[longest], 1));
    ctx.fillStyle = palette.fill(states[stalls.states[row]]);
    ctx.fillRect(leftOf(row), height - tall, sizeOf(row), tall);
  }
  // A CPU limit's title goes on with its figures after a colon, for which there is no room here.
  const [title] = data.stallTitles[stalls.stacks[longest]].split(": ");
  const text = `${formatDuration(stalls.weights[longest])}: ${title}`;
  const textWidth = ctx.measureText(text).width;
  const after = leftOf(longest) + sizeOf(longest) + TEXT_GAP;
  const left =
    after + textWidth < width ? after : Math.max(leftOf(longest) - TEXT_GAP - textWidth, 0);
  // An outline keeps the text readable over other stalls, and hides little of them.
  ctx.lineWidth = 3;
  ctx.strokeStyle = palette.colour("--panel");
  ctx.strokeText(text, left, height / 2);
  ctx.fillStyle = palette.colour("--text");
  ctx.fillText(text, left, height / 2);
}

/**
 * Paints the times in which the requests of some groups went on. The first group lies on top, and all
 * but the selected one are faint.
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {Group[]} groups
 */
export function paintGroups(canvas, { window: { from, to }, palette, group: selected }, groups) {
  const { ctx, width, height } = resetAtCssSize(canvas);
  const scale = width / (to - from);
  for (const group of [...groups].reverse()) {
    ctx.globalAlpha = !selected || group === selected ? 1 : 0.3;
    ctx.fillStyle = palette.fill(group.state);
    for (const [start, end] of group.times)
      ctx.fillRect(
        (start - from) * scale,
        0,
        Math.max((end - start) * scale, MIN_GROUP_WIDTH),
        height,
      );
  }
}
