// Says in words what is selected, what is left out, and where to look next.

import { describeMeasure } from "./details.js";
import { byId, element, link } from "./dom.js";
import { ALL_TIME } from "./recording.js";
import { NO_FILTERS } from "./state.js";
import { formatCount, formatDuration, formatOffset, parseOffset } from "./text.js";

/**
 * @import { Content } from "./dom.js"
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
  const { state, range, recording, showsHolders } = scene;
  const from = Number.isFinite(range.from) ? range.from : Math.min(recording.range.from, range.to);
  const to = Number.isFinite(range.to) ? range.to : Math.max(recording.range.to, from);
  const step = Math.abs(to - from) / 100 || 1e9;
  return [
    state.threads && `on ${describeThreads(scene, state.threads)}`,
    showsHolders && state.waiters && `while ${describeThreads(scene, state.waiters)} waited`,
    showsHolders && state.waitingIn && `for waits in ${state.waitingIn}`,
    state.state && state.state !== "all" && `in the state ${state.state}`,
    !scene.request && state.route && `for ${state.route}`,
    !scene.request && state.context && `with ${state.context}`,
    scene.request && "in this request",
    range !== ALL_TIME && `from ${formatOffset(from, step)} s to ${formatOffset(to, step)} s`,
  ].filter(Boolean);
}

/**
 * @param {Scene} scene
 * @returns {Content[]}
 */
function headline(scene) {
  const { event, selection, range } = scene;
  const filters = describeFilters(scene)
    .map((phrase) => `, ${phrase}`)
    .join("");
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
function idleNotice({ state, store, selection, recording, event }) {
  const idle = selection.byState[recording.states.indexOf("idle")];
  if (state.state !== "" || idle === 0) return [];
  const amount = event.data.difference ? "" : ` (${formatDuration(idle)})`;
  return [`Idle time${amount} is hidden. `, link("Show it", () => store.change({ state: "all" }))];
}

/**
 * Says how long the selected waits for locks took, with a link to the stacks of their holders.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function lockNotice(scene) {
  const { event, recording, state, store, range } = scene;
  const { stacks, states } = recording;
  const lock = states.indexOf("lock");
  if (
    scene.showsHolders ||
    event.data.difference ||
    (scene.view === "bottom-up" && scene.focus.parent) ||
    !scene.selectedStates[lock] ||
    scene.selection.byState[lock] === 0
  )
    return [];
  // A holder's row has the waiter's stack only as far as its last Java frame, and then the lock's
  // class. So the filter must name a method or a class, and no native frame.
  const boxes = scene.view === "method" ? scene.callersAndCallees : scene.focus.path;
  const box = boxes.filter(({ name }) => stacks.unqualifiedParts[name] > 0).pop();
  const holders = scene.holders(box?.title ?? "");
  if (!holders) return [];
  const { rows } = holders.event;
  const weight = holders.kept.reduce(
    (sum, row) => sum + rows.weights[row] * rows.fractionIn(row, range.from, range.to),
    0,
  );
  if (weight === 0) return [];
  const show = () =>
    store.change({
      event: holders.event.data.name,
      view: "",
      zoom: "",
      threads: "",
      waiters: state.threads,
      waitingIn: box?.title ?? "",
    });
  const where = box ? ` in ${stacks.shortName(box.name)}` : "";
  return [
    `Waits for locks${where} took ${formatDuration(weight)}. `,
    link("Show who held them", show),
  ];
}

/**
 * Explains why the graph is empty, if it is.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function emptyNotice(scene) {
  const { selection, event, store, view } = scene;
  if (selection.weight > 0) {
    const isAbsent = view === "method" && scene.callersAndCallees[0].amount === 0;
    return isAbsent
      ? [
          `No sample here has ${scene.callersAndCallees[0].title}. Choose another method in the table.`,
        ]
      : [];
  }
  if (event.rows.length === 0) return [event.data.quality];
  const isAllIdle = describeFilters(scene).length === 0;
  return isAllIdle
    ? ["All of it is idle time."]
    : ["No sample passes the filters. ", link("Clear them", () => store.change(NO_FILTERS))];
}

/**
 * Warns that times are approximate, if the page had to merge rows to fit them in.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function coarseNotice({ event, eventOfThreads, recording }) {
  const all = [...new Set([event, eventOfThreads])].map(({ data, rows }) => ({
    name: `${data.name} samples`,
    rows,
  }));
  const coarse = [...all, { name: "pauses", rows: recording.stalls }].filter(
    ({ rows }) => rows.resolution > 0,
  );
  if (coarse.length === 0) return [];
  const steps = coarse.map(({ name, rows }) => {
    const limit = rows.exactAbove > 0 ? ` of up to ${formatDuration(rows.exactAbove)}` : "";
    return `${name}${limit} are spread over steps of ${formatDuration(rows.resolution)}`;
  });
  return [
    `This recording is large, so ${steps.join(", and ")}. Totals of all its time are exact. For those of a range, write a page with --from and --to.`,
  ];
}

/**
 * Points out a time that cannot be parsed, or a request that the page does not have.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function invalidInputNotice({ state, request, recording }) {
  const wrong = [state.from, state.to].find(
    (text) => text !== "" && Number.isNaN(parseOffset(text)),
  );
  if (wrong && recording.hasTime) {
    return [
      element(
        "strong",
        {},
        `“${wrong}” is no time from the start. Give one such as 2.5, 500ms or 1m 30s.`,
      ),
    ];
  }
  return state.request !== "" && !request
    ? ["This page lacks the request that the link names."]
    : [];
}

export class SummaryView {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
  }

  render() {
    const { scene } = this;
    const caveats =
      scene.event.data.difference?.caveats ??
      scene.event.describeLosses(scene.range).map((loss) => `Warning: ${loss}.`);
    const notices = [
      ...caveats.map((text) => [element("strong", {}, text)]),
      idleNotice(scene),
      lockNotice(scene),
      coarseNotice(scene),
      invalidInputNotice(scene),
    ];
    byId("heading").replaceChildren(...headline(scene));
    // Replacing the notices removes a link that has the keyboard's focus, so the graph takes it.
    if (byId("notices").contains(document.activeElement)) byId("graph").focus();
    byId("notices").replaceChildren(
      ...notices.filter((it) => it.length > 0).map((it) => element("span", {}, ...it)),
    );
    byId("empty").replaceChildren(...emptyNotice(scene));
    const texts = [scene.event.data.quality, ...scene.recording.data.notes].filter(Boolean);
    byId("notes").replaceChildren(...texts.map((text) => element("span", {}, `${text} `)));
  }
}
