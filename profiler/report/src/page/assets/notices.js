// Words the notices beneath the heading: what is hidden or lost, what is wrong with a link or a typed
// value, and where to look next.

import { element, link } from "./dom.js";
import { idIn } from "./listing.js";
import { ALL_TIME } from "./recording.js";
import { formatCount, formatDuration, formatInteger, formatOffset, parseOffset } from "./text.js";
import { describeStall, stallAt } from "./timeline-details.js";

/**
 * @import { Content } from "./dom.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

/** @param {string} text */
function warning(text) {
  return element("strong", {}, text);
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
 * @param {Navigator} navigator
 * @returns {Content[]}
 */
function lockNotice(scene, navigator) {
  const { event, recording, state, range } = scene;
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
    navigator.go({
      ...navigator.changesTo(""),
      event: holders.event.data.name,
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
 * Names the longest pause or throttling in the selected range.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function stallNotice(scene) {
  const { state, range } = scene;
  if ((!state.from && !state.to) || range === ALL_TIME || stallAt(scene, range) < 0) return [];
  const { stalls } = scene.recording;
  const count = scene.stalls.filter(
    (row) => stalls.fractionIn(row, range.from, range.to) > 0,
  ).length;
  const [what, ...why] = describeStall(scene, range);
  const rank = count > 1 ? `, the longest of ${formatInteger(count)} times` : "";
  return [`${what}${rank}: ${why.join(", ")}.`];
}

/**
 * Says why a range selects nothing, or is ignored.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function rangeNotice({ state, range, recording, request, event, store }) {
  if (!recording.hasTime || (!state.from && !state.to)) return [];
  const wrong = [state.from, state.to].find((it) => it !== "" && Number.isNaN(parseOffset(it)));
  if (wrong)
    return [
      warning(`“${wrong}” is no time from the start. Give one such as 2.5, 500ms or 1m 30s.`),
    ];
  if (state.from && state.to && range.from > range.to) {
    const swap = () => store.change({ from: state.to, to: state.from });
    return [warning("The range ends before it begins. "), link("Swap its ends", swap)];
  }
  if (range.from === range.to) return [warning("The range ends where it begins, so it is empty.")];
  const { from, to } = request ? { from: request.start, to: request.end } : recording.range;
  const clear = link("Clear it", () => store.change({ from: "", to: "" }));
  if (range.from >= to || range.to <= from) {
    const [first, last] = [from, to].map((it) => formatOffset(it, (to - from) / 100));
    const what = request ? "request" : "recording";
    return [
      warning(`The range lies outside the ${what}, which is from ${first} s to ${last} s. `),
      clear,
    ];
  }
  return event.lengthIn(range) === 0
    ? [warning("Nothing was recorded in this range. "), clear]
    : [];
}

/**
 * Points out an event, a cause or a frame that a link names, and that the page cannot show.
 * @param {Scene} scene
 * @returns {Content[]}
 */
function linkNotice(scene) {
  const { state, recording, event, view, showsGraph } = scene;
  if (state.event && !recording.event(state.event))
    return [warning(`This page has no event “${state.event}”, so it shows ${event.data.name}.`)];
  if (state.cause && view !== "causes" && !scene.group)
    return [warning("This page lacks the cause that the link names, so it shows all.")];
  const lacksZoom = showsGraph && view !== "method" && scene.focus.address !== state.zoom;
  return lacksZoom && scene.selection.weight > 0
    ? ["The zoomed frame has no sample here, so the graph shows the nearest frame above it."]
    : [];
}

/**
 * Leads to the requests that the search matches, or says where to find one that the page lacks.
 * @param {Scene} scene
 * @param {Navigator} navigator
 * @returns {Content[]}
 */
function requestNotice(scene, navigator) {
  const { state, recording, found, showsList } = scene;
  const { listing } = recording;
  const wanted = [!showsList && state.request, idIn(state.search) && state.search].filter(
    (it) => it !== false,
  );
  const lacking = wanted.find((it) => it !== "" && !listing.find(it));
  if (lacking) {
    const id = idIn(lacking);
    const command = id && listing.command(`--trace ${id}`);
    const advice = id
      ? " Only a JFR file has all requests, so add -o app.jfr to the next recording."
      : "";
    return [
      warning(`This page lacks the request ${id || `“${lacking}”`}.`),
      ...(command ? [" To look for it, run ", element("code", {}, command)] : [advice]),
    ];
  }
  if (showsList || !found.matchMask || scene.matched?.amount.total[0]) return [];
  const count = listing.requests.filter(
    (it) => found.matchMask?.[recording.textNumberOf(it)],
  ).length;
  const show = () => navigator.showList("requests", { search: state.search });
  return count > 0
    ? [`The search matches ${formatCount(count, "request")}. `, link("List", show)]
    : [];
}

/**
 * @param {Scene} scene
 * @param {Navigator} navigator
 * @returns {Content[][]}
 */
export function noticesOf(scene, navigator) {
  const { event, range, group, showsGraph } = scene;
  const caveats =
    event.data.difference?.caveats ??
    event.describeLosses(range).map((loss) => `Warning: ${loss}.`);
  const lacksMembers = group && group.members.length < group.count;
  const ofGraph = () => [
    lacksMembers
      ? [
          `Only the ${formatInteger(group.members.length)} listed requests with this cause count here.`,
        ]
      : [],
    idleNotice(scene),
    lockNotice(scene, navigator),
    coarseNotice(scene),
  ];
  return [
    ...caveats.map((text) => [warning(text)]),
    rangeNotice(scene),
    linkNotice(scene),
    requestNotice(scene, navigator),
    stallNotice(scene),
    ...(showsGraph ? ofGraph() : []),
  ].filter((it) => it.length > 0);
}
