// Fills the menus of the filters, and keeps them in step with the state.

import { byId, element, fieldById } from "./dom.js";
import { formatCount } from "./text.js";

/**
 * @import { Navigator } from "./navigation.js"
 * @import { Recording } from "./recording.js"
 * @import { Scene } from "./scene.js"
 * @typedef {[value: string, text: string]} Choice
 */

/** Each of these names is both the id of a menu and a key of the state. */
const MENUS = /** @type {const} */ ([
  "service",
  "cause",
  "threads",
  "state",
  "route",
  "context",
  "peer",
  "file",
]);
const MENU_ORDER = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} id
 * @param {string} label
 * @param {Choice[]} choices
 */
function addChoices(id, label, choices) {
  const distinct = [...new Map(choices)].sort((a, b) => MENU_ORDER.compare(a[1], b[1]));
  const group = element("optgroup", { label });
  for (const [value, text] of distinct) group.append(new Option(text, value));
  if (distinct.length > 0) byId(id).append(group);
}

/**
 * Adds choices that are shown as they are spelled in the state.
 * @param {string} id
 * @param {string} label
 * @param {string[]} values
 */
function addValues(id, label, values) {
  addChoices(
    id,
    label,
    values.filter(Boolean).map((value) => [value, value]),
  );
}

/** @param {Recording} recording */
function fillThreadMenu(recording) {
  const named = recording.data.threads.filter((thread) => thread.name !== "");
  /** @type {Map<string, number>} */
  const sizes = new Map();
  for (const pool of named.map((it) => recording.threadFilter("pool", it)))
    sizes.set(pool, (sizes.get(pool) ?? 0) + 1);
  const processes = recording.processes.length > 1 ? recording.processes : [];
  addChoices(
    "threads",
    "Processes",
    processes.map((it) => [`process:${it}`, recording.processTitle(it)]),
  );
  const pools = [...sizes].filter(([, size]) => size > 1);
  addChoices(
    "threads",
    "Pools",
    pools.map(([pool, size]) => [
      pool,
      `${pool.slice("pool:".length)} (${formatCount(size, "thread")})`,
    ]),
  );
  addChoices(
    "threads",
    "Threads",
    named.map((it) => [
      recording.threadFilter("thread", it),
      it.name + recording.processSuffix(it.process),
    ]),
  );
}

/** @param {Recording} recording */
function fillMenus(recording) {
  const { data, listing, services, processes, hasSeveralServices } = recording;
  fillThreadMenu(recording);
  // Some formats do not say which process a sample is of, so its service is unknown.
  const known = hasSeveralServices ? processes : [];
  addValues(
    "service",
    "Services",
    known.map((process) => services.get(process) ?? ""),
  );
  addChoices(
    "cause",
    "Causes of slow requests",
    listing.groups.map(({ worst, number, title }) => [worst.id, `${number}. ${title}`]),
  );
  const labels = [...data.labels, ...listing.requests.map((it) => it.label)];
  addValues(
    "route",
    "Routes and other spans",
    labels.map((it) => it.route),
  );
  const pairs = data.labels.flatMap((label) => label.context).map((pair) => pair.join("="));
  addValues("context", "Logging context", pairs);
  const attributes = data.labels.flatMap((label) => label.attributes ?? []);
  const causes = listing.requests.flatMap((request) => request.causes);
  for (const [key, label] of /** @type {const} */ ([
    ["peer", "Peers"],
    ["file", "Files"],
  ])) {
    const ofSamples = attributes.filter((it) => it[0] === key).map((it) => it[1]);
    addValues(key, label, [...ofSamples, ...causes.map((it) => it[key])]);
  }
  if (recording.events.some((event) => event.data.hasStates)) {
    const options = data.states.map(([value, title]) => element("option", { value, title }, value));
    byId("state").append(new Option("All states", "all"), ...options);
  }
}

export class MenusView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    fillMenus(scene.recording);
    for (const id of MENUS) byId(id).onchange = () => navigator.setFilter(id, fieldById(id).value);
  }

  render() {
    const { state, group } = this.scene;
    for (const id of MENUS) {
      const menu = fieldById(id);
      const value = id === "cause" ? (group?.worst.id ?? "") : state[id];
      menu.value = value;
      // A link can have a value that this page lacks. It is a filter all the same, so it must show.
      if (menu.value !== value) menu.append(new Option(value, value, false, true));
      menu.hidden = menu.childElementCount === 1;
      menu.classList.toggle("set", value !== "");
    }
  }
}
