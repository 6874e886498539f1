// Fills the list of the slowest requests, or of those that have one cause.

import { describeGroup } from "./causes.js";
import { culpritLinks } from "./culprits.js";
import { byId, element, link } from "./dom.js";
import { changeDetector } from "./memo.js";
import { fillTable } from "./table.js";
import { formatDuration, formatOffset } from "./text.js";

/**
 * @import { Request } from "./listing.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Palette } from "./palette.js"
 * @import { Scene } from "./scene.js"
 */

export const BAR_WIDTH = 120;

/**
 * Paints a bar in which each cause of a request is as wide as its time.
 * @param {Palette} palette
 * @param {Request} request
 * @param {number} width
 */
export function causeBar(palette, { causes }, width) {
  return palette.bar(
    causes.map(({ state, nanos }) => [state, nanos]),
    width,
  );
}

/**
 * Returns the ids by which a request can be looked up elsewhere.
 * @param {Request} request
 */
export function idsOf({ id, trace, context }) {
  return [trace || id, context].filter(Boolean).join("  ");
}

export class RequestsView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.hasNewList = changeDetector();
    this.hasNewGroup = changeDetector();
    byId("request-note").textContent = scene.recording.listing.data.note;
  }

  render() {
    const { view, palette, group } = this.scene;
    byId("requests").hidden = view !== "requests";
    if (view !== "requests") return;
    byId("group").hidden = !group;
    if (this.hasNewGroup(group) && group)
      byId("group").replaceChildren(...describeGroup(this.navigator, group));
    const { requests } = this.scene.listed;
    // A list that is the same keeps its rows, so that going back to it finds the row that was left.
    if (!this.hasNewList(requests.map((it) => it.number).join(), palette)) return;
    const longest = requests.length > 0 ? requests[0].end - requests[0].start : 0;
    fillTable(byId("request-list"), requests, ["request", "requests"], (it) =>
      this.row(it, longest),
    );
  }

  /**
   * @param {Request} request
   * @param {number} longest
   */
  row(request, longest) {
    const { navigator } = this;
    const { palette, recording } = this.scene;
    const { start, end, name, process, split, causes } = request;
    const open = () => {
      opener.focus();
      navigator.openRequest(request);
    };
    const opener = link(name, open);
    const width = Math.max(Math.round((BAR_WIDTH * (end - start)) / longest), 2);
    return element(
      "tr",
      { onclick: open },
      element("td", { className: "took" }, formatDuration(end - start)),
      element("td", { className: "split" }, causeBar(palette, request, width)),
      element("td", { className: "start" }, `${formatOffset(start, 1e7)} s`),
      element(
        "td",
        { className: "text request" },
        opener,
        recording.serviceSuffix(process),
        element("small", {}, idsOf(request)),
      ),
      element(
        "td",
        { className: "text cause" },
        causes[0]?.text || "It was too quick for its cause to be seen.",
        ...culpritLinks(navigator, request, causes[0]?.culprit),
        element("small", {}, split),
      ),
    );
  }
}
