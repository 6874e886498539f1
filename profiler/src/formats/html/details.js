// The tooltip and the table. Names only ever become text nodes.

import { changeOf, signed } from "./difference.js";

/** @import { Box } from "./tree.js" */

const MAX_TOOLTIP_LINES = 4;
const MAX_TABLE_ROWS = 200;

/**
 * @param {string} tag
 * @param {(Node | string)[]} content
 */
export function element(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(2)}%`;
}

/**
 * @param {Box} box
 * @param {number} all
 */
export function describe(box, all) {
  const { files, unit } = box.profile.data;
  const places = box.breakdown(([, file, line]) => files[file] + (line ? `:${line}` : ""));
  const kinds = box.breakdown(([, , , kind]) => (kind === "marker" ? "" : kind));
  const share = (/** @type {[string, number]} */ [text, samples]) =>
    samples === box.samples ? text : `${text} (${percent(samples, box.samples)})`;
  const self = box.samples - box.children.reduce((samples, child) => samples + child.samples, 0);
  const own = box.isBottomUp || !box.parent ? "" : `, self ${percent(self, all)}`;
  const lines = [
    box.title,
    box.profile.data.difference
      ? describeChange(box)
      : `${box.samples.toLocaleString("en")} ${unit}, ${percent(box.samples, all)}${own}`,
    kinds.map(share).join(", "),
    ...places.slice(0, MAX_TOOLTIP_LINES).map(share),
  ];
  return lines.map((line) => element("div", line));
}

/** @param {Box} box */
function describeChange({ profile, stacks }) {
  const { before, after, direction } = changeOf(profile, stacks);
  const [was, is] = [before, after].map((it) => Math.round(it).toLocaleString("en"));
  return `${was} → ${is} ${profile.data.unit}: ${signed(after - before)}, ${direction}`;
}

/**
 * @param {string[]} names
 * @param {{self: Float64Array, total: Float64Array}} times
 * @param {"self" | "total"} order
 * @param {number | undefined} all None in a difference, whose times are changes.
 * @param {(name: number) => boolean} isWanted
 */
export function tableRows(names, times, order, all, isWanted) {
  const size = (/** @type {"self" | "total"} */ which, /** @type {number} */ name) =>
    Math.abs(times[which][name]);
  const shown = [...names.keys()].filter(
    (name) => size("total", name) + size("self", name) > 0 && isWanted(name),
  );
  shown.sort((a, b) => size(order, b) - size(order, a) || size("total", b) - size("total", a));
  const cell = (/** @type {number} */ time) =>
    all === undefined ? signed(time) : percent(time, all);
  return shown.slice(0, MAX_TABLE_ROWS).map((name) => {
    const button = element("button", withoutPackage(names[name]));
    button.title = names[name];
    const cells = [cell(times.self[name]), cell(times.total[name]), button];
    return element("tr", ...cells.map((cell) => element("td", cell)));
  });
}

/** @param {string} name */
export function withoutPackage(name) {
  return name.replace(/^([a-z_][a-z0-9_]*\.)+(?=[^.]+\.[^.+]+$)/, "");
}
