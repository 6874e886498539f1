// The tooltip and the table. Names only ever become text nodes.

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
    `${box.samples.toLocaleString("en")} ${unit}, ${percent(box.samples, all)}${own}`,
    kinds.map(share).join(", "),
    ...places.slice(0, MAX_TOOLTIP_LINES).map(share),
  ];
  return lines.map((line) => element("div", line));
}

/**
 * @param {string[]} names
 * @param {{self: Float64Array, total: Float64Array}} times
 * @param {"self" | "total"} order
 * @param {number} all
 * @param {(name: number) => boolean} isWanted
 */
export function tableRows(names, times, order, all, isWanted) {
  const shown = [...names.keys()].filter((name) => times.total[name] > 0 && isWanted(name));
  shown.sort((a, b) => times[order][b] - times[order][a] || times.total[b] - times.total[a]);
  return shown.slice(0, MAX_TABLE_ROWS).map((name) => {
    const button = element("button", withoutPackage(names[name]));
    button.title = names[name];
    const cells = [percent(times.self[name], all), percent(times.total[name], all), button];
    return element("tr", ...cells.map((cell) => element("td", cell)));
  });
}

/** @param {string} name */
export function withoutPackage(name) {
  return name.replace(/^([a-z_][a-z0-9_]*\.)+(?=[^.]+\.[^.+]+$)/, "");
}
