// Says in words what is selected, and shows the notices and the notes.

import { describeMeasure } from "./details.js";
import { byId, element, link } from "./dom.js";
import { noticesOf } from "./notices.js";
import { ALL_TIME } from "./recording.js";
import { formatCount, formatDuration, formatInteger, formatOffset } from "./text.js";

/**
 * @import { Content } from "./dom.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

/**
 * @param {Scene} scene
 * @param {string} choice Is a value of `threads` in the state.
 */
function describeThreads({ recording }, choice) {
  const name = choice.slice(choice.indexOf(":") + 1);
  return choice.startsWith("process:") ? recording.processTitle(Number(name)) : name;
}

/**
 * Returns a phrase for each filter that applies.
 * @param {Scene} scene
 */
function describeFilters(scene) {
  const { state, range, recording, group } = scene;
  const showsHolders = scene.showsHolders && scene.showsGraph;
  const from = Number.isFinite(range.from) ? range.from : Math.min(recording.range.from, range.to);
  const to = Number.isFinite(range.to) ? range.to : Math.max(recording.range.to, from);
  const step = Math.abs(to - from) / 100 || 1e9;
  return [
    state.service && `in ${state.service}`,
    group && `with the cause “${group.title}”`,
    state.threads && `on ${describeThreads(scene, state.threads)}`,
    showsHolders && state.waiters && `while ${describeThreads(scene, state.waiters)} waited`,
    showsHolders && state.waitingIn && `for waits in ${state.waitingIn}`,
    state.state && state.state !== "all" && `in the state ${state.state}`,
    state.route && `for ${state.route}`,
    state.context && `with ${state.context}`,
    state.peer && `waiting for ${state.peer}`,
    state.file && `waiting for ${state.file}`,
    scene.showsList && state.search && `that match “${state.search}”`,
    scene.request && "in this request",
    range !== ALL_TIME && `from ${formatOffset(from, step)} s to ${formatOffset(to, step)} s`,
  ].filter(Boolean);
}

/** @param {Scene} scene */
function joinedFilters(scene) {
  return describeFilters(scene)
    .map((phrase) => `, ${phrase}`)
    .join("");
}

/**
 * @param {Scene} scene
 * @returns {Content[]}
 */
function graphHeadline(scene) {
  const { event, selection, range } = scene;
  const filters = joinedFilters(scene);
  if (event.data.difference) {
    const all = selection.profile.measure((weights) => weights.total[0]);
    return [element("strong", {}, describeMeasure(all, event, 0)), `${filters}.`];
  }
  const length = event.lengthIn(range);
  const more = [
    length > 0 && event.formatRate(selection.weight, length),
    selection.count > 0 &&
      formatCount(
        Math.round(selection.count),
        event.data.unit === "bytes" ? "allocation" : "sample",
      ),
  ].filter(Boolean);
  const isEstimate = event.rows.resolution > 0 && range !== ALL_TIME && !scene.request;
  return [
    isEstimate ? "An estimated " : "",
    element(
      "strong",
      { id: "total", title: event.formatExact(selection.weight) },
      event.format(selection.weight),
    ),
    ` ${event.data.totalWords}${more.length > 0 ? ` (${more.join(", ")})` : ""}${filters}.`,
  ];
}

/**
 * @param {Scene} scene
 * @returns {Content[]}
 */
function listHeadline(scene) {
  const { view, listed, group, recording } = scene;
  const filters = joinedFilters(scene);
  if (view === "requests") {
    const lacking = group ? group.count - group.members.length : 0;
    return [
      element("strong", {}, formatCount(listed.requests.length, "request")),
      `${filters}.`,
      lacking > 0 ? ` The page lacks ${formatInteger(lacking)} more with this cause.` : "",
    ];
  }
  const { groups } = listed;
  const [count, nanos] = /** @type {const} */ (["count", "nanos"]).map((key) =>
    groups.reduce((sum, it) => sum + it[key], 0),
  );
  const total =
    formatCount(count, "request") + (groups.some((it) => it.isOfTasks) ? ", counting tasks," : "");
  const causes = formatCount(groups.length, "cause");
  const limit = formatDuration(recording.listing.data.slowerThan);
  const loss = ` took over ${limit}, and lost ${formatDuration(nanos)}`;
  if (!filters) return [element("strong", {}, total), `${loss} to ${causes}.`];
  const sums = groups.length > 0 ? ` A cause counts with all its requests: ${total}${loss}.` : "";
  return [element("strong", {}, causes), ` of slow requests${filters}.${sums}`];
}

/**
 * Explains why the graph is empty, if it is.
 * @param {Scene} scene
 * @param {Navigator} navigator
 * @returns {Content[]}
 */
function emptyNotice(scene, navigator) {
  const { selection, event, view, state } = scene;
  const advice = "Choose another method in the table.";
  if (view === "method" && scene.method < 0)
    return [`This page has no method “${state.method}”. ${advice}`];
  if (selection.weight > 0) {
    const isAbsent = view === "method" && scene.callersAndCallees[0].amount === 0;
    return isAbsent ? [`No sample here has ${scene.callersAndCallees[0].title}. ${advice}`] : [];
  }
  if (event.rows.length === 0) return [event.data.quality];
  if (describeFilters(scene).length === 0) return ["All of it is idle time."];
  return scene.canClear
    ? ["No sample passes the filters. ", link("Clear them", () => navigator.clearFilters())]
    : [`This request has no sample of ${event.data.name}.`];
}

export class SummaryView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
  }

  render() {
    const { scene, navigator } = this;
    const { showsGraph, showsList } = scene;
    const heading = showsGraph ? graphHeadline(scene) : showsList ? listHeadline(scene) : [];
    const notices = noticesOf(scene, navigator);
    byId("summary").hidden = heading.length + notices.length === 0;
    byId("summary").classList.toggle("of-graph", showsGraph);
    byId("heading").replaceChildren(...heading);
    byId("notices").replaceChildren(...notices.map((it) => element("span", {}, ...it)));
    byId("empty").replaceChildren(...(showsGraph ? emptyNotice(scene, navigator) : []));
    const texts = [scene.event.data.quality, ...scene.recording.data.notes].filter(Boolean);
    byId("notes").replaceChildren(...texts.map((text) => element("span", {}, `${text} `)));
  }
}
