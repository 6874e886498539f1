// The colour and the texts of a box in the flame graph, and the lines of its tooltip.

import { CHANGE_STYLES, KIND_STYLES } from "./palette.js";
import { formatCount, formatNumber, formatShare } from "./text.js";

/**
 * @import { Box } from "./boxes.js"
 * @import { RecordedEvent } from "./recording.js"
 * @import { Measure, Weights } from "./stacks.js"
 * @typedef {{colour: string, sign: string, figures: string[]}} BoxStyle
 */

const MAX_PLACES = 4;

/**
 * @param {Box} box
 * @param {RecordedEvent} event
 * @param {number} all
 * @returns {BoxStyle} Its figures are alternatives, longest first. The first that fits is shown.
 */
export function styleOf(box, event, all) {
  if (event.data.difference) {
    const { direction, signed, relative, isChange } = event.compare(box.measure);
    const [colour, sign] = CHANGE_STYLES[direction];
    const figures = [`${signed} ${event.data.difference.unit}   ${relative}`, relative];
    return { colour, sign: `${sign} `, figures: isChange ? figures : [] };
  }
  const [[kind]] = box.breakdown(([, , , kind]) => kind);
  const [colour, tag] = KIND_STYLES[kind];
  const [amount, share] = [event.format(box.amount), formatShare(box.amount, all)];
  const figures = [`${tag}   ${amount}   ${share}`, `${amount}   ${share}`, share];
  const ofMethod = shareOfMethod(box);
  if (ofMethod)
    figures.splice(0, 1, `${figures[1]}   ${ofMethod}`, `${amount}   ${ofMethod}`, ofMethod);
  return { colour, sign: "", figures };
}

/**
 * Returns a text such as "40.00% of query" for a caller or a callee of the chosen method, and
 * an empty text for any other box.
 * @param {Box} box
 */
function shareOfMethod({ tree: { method, profile }, parent, amount }) {
  if (!method || !parent) return "";
  return `${formatShare(amount, method.amount)} of ${profile.stacks.shortestName(method.name)}`;
}

/**
 * Returns a text such as "1.32 s, 12.40%", or for a difference, "0.280 → 0.580 cores: +0.300
 * (+107%), more".
 * @param {Measure} measure
 * @param {RecordedEvent} event
 * @param {number} all
 */
export function describeMeasure(measure, event, all) {
  if (!event.data.difference)
    return `${event.format(measure.amount)}, ${formatShare(measure.amount, all)}`;
  const { before, after, signed, relative, direction, mayBeLost } = event.compare(measure);
  const verdict = mayBeLost
    ? "what was lost can explain the difference"
    : `${signed} (${relative}), ${direction}`;
  return `${formatNumber(before)} → ${event.format(after)}: ${verdict}`;
}

/**
 * Returns the lines of a box's tooltip.
 * @param {Box} box
 * @param {RecordedEvent} event
 * @param {Weights} amount Its stacks must end at the nodes that get their self time.
 */
export function describeBox(box, event, amount) {
  const { stacks } = amount;
  const all = amount.total[0];
  const places = box.breakdown(([, file, line]) => stacks.files[file] + (line ? `:${line}` : ""));
  const kinds = box.breakdown(([, , , kind]) => (kind === "marker" ? "" : kind));
  const share = (
    /** @type {[string, number]} */ [text, part],
    /** @type {number} */ _index,
    /** @type {unknown[]} */ parts,
  ) => (parts.length === 1 ? text : `${text} (${formatShare(part, box.amount)})`);
  let figures = describeMeasure(box.measure, event, all);
  if (!event.data.difference) {
    const self = box.nodes.reduce((sum, node) => sum + amount.own[node], 0);
    if (shareOfMethod(box)) figures += `; ${shareOfMethod(box)}`;
    if (!box.tree.goesToCallers && self > 0)
      figures += `; self ${event.format(self)}, ${formatShare(self, all)}`;
    // The number of samples tells the reader how far to trust a small box.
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
