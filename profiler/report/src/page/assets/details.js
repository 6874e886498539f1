// What is said of a box: in it, and in its tooltip.

import { CHANGE_LOOKS, KIND_LOOKS } from "./palette.js";
import { formatCount, formatNumber, formatShare } from "./text.js";

/**
 * @import { Box } from "./boxes.js"
 * @import { RecordedEvent } from "./recording.js"
 * @import { Measure, Weights } from "./stacks.js"
 * @typedef {{colour: string, sign: string, figures: string[]}} Look
 */

const MAX_PLACES = 4;

/**
 * @param {Box} box
 * @param {RecordedEvent} event
 * @param {number} all
 * @returns {Look} Its figures are ever shorter, for ever narrower boxes.
 */
export function lookOf(box, event, all) {
  if (event.data.difference) {
    const { direction, signed, relative, isChange } = event.compare(box.measure);
    const [colour, sign] = CHANGE_LOOKS[direction];
    const figures = [`${signed} ${event.data.difference.unit}   ${relative}`, relative];
    return { colour, sign: `${sign} `, figures: isChange ? figures : [] };
  }
  const [[kind]] = box.breakdown(([, , , kind]) => kind);
  const [colour, tag] = KIND_LOOKS[kind];
  const [amount, share] = [event.words(box.amount), formatShare(box.amount, all)];
  return {
    colour,
    sign: "",
    figures: [`${tag}   ${amount}   ${share}`, `${amount}   ${share}`, share],
  };
}

/**
 * Such as "1.32 s, 12.40%", or for a difference, "0.280 → 0.580 cores: +0.300 (+107%), more".
 * @param {Measure} measure
 * @param {RecordedEvent} event
 * @param {number} all
 */
export function measureWords(measure, event, all) {
  if (!event.data.difference)
    return `${event.words(measure.amount)}, ${formatShare(measure.amount, all)}`;
  const { before, after, signed, relative, direction, mayBeLost } = event.compare(measure);
  const verdict = mayBeLost
    ? "what was lost can explain the difference"
    : `${signed} (${relative}), ${direction}`;
  return `${formatNumber(before)} → ${event.words(after)}: ${verdict}`;
}

/**
 * @param {Box} box
 * @param {RecordedEvent} event
 * @param {Weights} amount With its stacks ending where self time goes.
 */
export function describeBox(box, event, amount) {
  const [{ stacks }, all] = [amount, amount.total[0]];
  const places = box.breakdown(([, file, line]) => stacks.files[file] + (line ? `:${line}` : ""));
  const kinds = box.breakdown(([, , , kind]) => (kind === "marker" ? "" : kind));
  const share = (
    /** @type {[string, number]} */ [text, part],
    /** @type {number} */ _index,
    /** @type {unknown[]} */ parts,
  ) => (parts.length === 1 ? text : `${text} (${formatShare(part, box.amount)})`);
  let figures = measureWords(box.measure, event, all);
  if (!event.data.difference) {
    const self = box.nodes.reduce((sum, node) => sum + amount.own[node], 0);
    if (!box.tree.goesToCallers && self > 0)
      figures += `; self ${event.words(self)}, ${formatShare(self, all)}`;
    // Few samples are a reason for doubt.
    if (event.data.hasEqualWeights)
      figures += `; ${formatCount(Math.round(box.amount / event.data.period), "sample")}`;
  }
  const lines = [
    box.title,
    figures,
    kinds.map(share).join(", "),
    ...places.slice(0, MAX_PLACES).map(share),
  ];
  return lines.filter((line) => line !== "");
}
