// Fills the list of slow requests by cause, which has the same groups as `report --causes`.

import { culpritLinks } from "./culprits.js";
import { byId, element, link } from "./dom.js";
import { changeDetector } from "./memo.js";
import { fillTable } from "./table.js";
import { formatCount, formatDuration, formatInteger, formatOffset } from "./text.js";

/**
 * @import { Group } from "./listing.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

/**
 * Returns the paragraphs that tell a group's cause, and lead to its worst request and its culprit.
 * @param {Navigator} navigator
 * @param {Group} group
 */
export function describeGroup(navigator, { text, hit, worst, count }) {
  const service = navigator.scene.recording.serviceSuffix(worst.process);
  const took = formatDuration(worst.end - worst.start);
  return [
    element("p", { className: "sentence" }, text),
    element(
      "p",
      {},
      element("span", { className: "faint" }, `It hit ${hit}${service}. `),
      link(`The worst took ${took}`, () => navigator.openRequest(worst)),
      ...culpritLinks(navigator, worst, worst.causes[0]?.culprit, count > 1),
    ),
  ];
}

export class CausesView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.hasNewList = changeDetector();
    byId("cause-note").textContent = scene.recording.listing.data.note;
  }

  render() {
    const { view, palette } = this.scene;
    byId("causes").hidden = view !== "causes";
    if (view !== "causes") return;
    const { groups } = this.scene.listed;
    if (this.hasNewList(groups.map((it) => it.number).join(), palette))
      fillTable(byId("cause-list"), groups, ["cause", "causes"], (group) => this.row(group));
  }

  /** @param {Group} group */
  row(group) {
    const { navigator } = this;
    const { number, state, nanos, count, times, isOfTasks } = group;
    const show = () => {
      opener.focus();
      navigator.showGroup(group);
    };
    const opener = link(formatCount(count, isOfTasks ? "task" : "request"), show);
    return element(
      "tr",
      { onclick: show },
      element(
        "td",
        { className: "rank" },
        `${formatInteger(number)} `,
        this.scene.palette.swatch(state),
      ),
      element("td", { className: "took" }, formatDuration(nanos)),
      element("td", { className: "count" }, opener),
      element("td", { className: "start" }, `${formatOffset(times[0][0], 1e7)} s`),
      element("td", { className: "text" }, ...describeGroup(navigator, group)),
    );
  }
}
