// Handles the menus, the buttons, the search box and the keys. The controls show the state and
// change it, and keep no state of their own.

import { nextMatch } from "./boxes.js";
import { describeMeasure } from "./details.js";
import { byId, element, fieldById, setPressed } from "./dom.js";
import { NO_FILTERS } from "./state.js";
import { formatClock, formatCount, formatLongDuration } from "./text.js";

/**
 * @import { Recording } from "./recording.js"
 * @import { Scene } from "./scene.js"
 * @typedef {[value: string, text: string]} Choice
 */

/** Each of these names is both the id of a menu and a key of the state. */
const MENUS = /** @type {const} */ (["threads", "state", "route", "context"]);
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

/** @param {Recording} recording */
function fillMenus(recording) {
  const { threads, labels, states } = recording.data;
  const named = threads.filter((thread) => thread.name !== "");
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
  addChoices(
    "route",
    "Routes and other spans",
    labels.filter((it) => it.route).map(({ route }) => [route, route]),
  );
  const pairs = labels.flatMap((label) => label.context).map((pair) => pair.join("="));
  addChoices(
    "context",
    "Logging context",
    pairs.map((pair) => [pair, pair]),
  );
  if (recording.events.some((event) => event.data.hasStates)) {
    const options = states.map(([value, title]) => element("option", { value, title }, value));
    byId("state").append(new Option("All states", "all"), ...options);
  }
}

export class ControlsView {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    const { recording, store } = scene;
    const { title, origin } = recording.data;
    const start = origin + recording.range.from;
    const length = Math.max(...recording.events.map((event) => event.data.length));
    const isDated = origin > 0 && Number.isFinite(start);
    /** @type {string} */
    this.date = isDated
      ? formatClock(start, {
          day: "numeric",
          month: "short",
          year: "numeric",
          timeZoneName: "short",
        })
      : "";
    byId("title").textContent = title;
    const isOneRecording = length > 0 && !scene.event.data.difference;
    byId("when").textContent = [this.date, isOneRecording && `for ${formatLongDuration(length)}`]
      .filter(Boolean)
      .join(", ");
    fillMenus(recording);
    for (const id of MENUS) byId(id).onchange = () => store.change({ [id]: fieldById(id).value });
    for (const { data } of recording.events) {
      const onclick = () => store.change({ event: data.name, waiters: "", waitingIn: "" });
      byId("events").append(
        element("button", { value: data.name, title: data.help, onclick }, data.name),
      );
    }
    for (const button of byId("views").querySelectorAll("button")) {
      button.onclick = () => this.showView(button.value);
      button.hidden = button.value === "requests" && recording.requests.length === 0;
    }
    byId("clear").onclick = () => store.change(NO_FILTERS);
    byId("reset").onclick = () => store.change({ zoom: "" });
    byId("show-table").onclick = () => store.toggle("table", "hidden");
    byId("show-timeline").onclick = () => store.toggle("timeline", "hidden");
    byId("show-timeline").hidden = !recording.hasTime;
    byId("dark").onclick = () => store.change({ theme: scene.isDark ? "light" : "dark" });
    byId("regex").onclick = () => store.toggle("regex", "on");
    byId("next").onclick = () => this.goToMatch(1);
    byId("previous").onclick = () => this.goToMatch(-1);
    byId("search").oninput = () => store.change({ search: fieldById("search").value }, true);
    byId("search").onkeydown = (event) => this.handleKeyInSearch(event);
    document.onkeydown = (event) => this.handleKey(event);
  }

  render() {
    const { state, event, view, isDark, recording } = this.scene;
    document.title = [recording.data.title, event.data.name, this.date, "jprof"]
      .filter(Boolean)
      .join(" · ");
    for (const button of byId("events").querySelectorAll("button"))
      setPressed(button, button.value === event.data.name);
    for (const button of byId("views").querySelectorAll("button"))
      setPressed(button, button.value === view);
    for (const id of MENUS) {
      fieldById(id).value = state[id];
      const isOverruled = this.scene.request && (id === "route" || id === "context");
      byId(id).hidden = byId(id).childElementCount === 1 || Boolean(isOverruled);
      byId(id).classList.toggle("set", state[id] !== "");
    }
    byId("clear").hidden = Object.entries(state).every(
      ([key, value]) => !(key in NO_FILTERS && value),
    );
    byId("reset").hidden = state.zoom === "" || view === "requests";
    byId("show-table").hidden = view === "requests";
    byId("stacks").hidden = view === "requests";
    setPressed(byId("show-table"), state.table !== "hidden");
    setPressed(byId("show-timeline"), state.timeline !== "hidden");
    setPressed(byId("dark"), isDark);
    this.renderSearch();
  }

  renderSearch() {
    const { state, found, view, event, selection, matchingStacks } = this.scene;
    if (fieldById("search").value !== state.search) fieldById("search").value = state.search;
    setPressed(byId("regex"), state.regex !== "");
    const matched =
      view === "requests"
        ? undefined
        : matchingStacks &&
          selection.profile.measure(({ own }) =>
            own.reduce((sum, weight, node) => (matchingStacks[node] ? sum + weight : sum), 0),
          );
    const description = matched?.amount
      ? `Matched: ${describeMeasure(matched, event, selection.weight)}`
      : "No match";
    byId("matched").textContent = found.status ?? (matched ? description : "");
    for (const id of ["next", "previous"])
      byId(id).hidden = !matched || view === "method" || !this.scene.matched?.amount.total[0];
  }

  /** @param {string} view */
  showView(view) {
    const { focus, state, store } = this.scene;
    if (view === this.scene.view) return;
    store.change({
      view,
      zoom: "",
      method: view === "method" && focus.parent ? focus.title : state.method,
    });
  }

  /** @param {1 | -1} direction */
  goToMatch(direction) {
    const { found, matched, focus, store } = this.scene;
    if (!found.matchMask || !matched || byId("next").hidden) return;
    store.change({
      zoom: (nextMatch(focus, direction, found.matchMask, matched.amount) ?? focus).address,
    });
  }

  /** @param {KeyboardEvent} event */
  handleKeyInSearch(event) {
    if (event.key === "Enter") {
      this.goToMatch(event.shiftKey ? -1 : 1);
    } else if (event.key === "Escape") {
      // Browsers differ in what Escape does in a text field.
      event.preventDefault();
      this.scene.store.change({ search: "" });
      byId("graph").focus();
    }
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    const { state, store, view } = this.scene;
    const isTyping =
      event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (!isFind && (isTyping || event.ctrlKey || event.metaKey || event.altKey)) return;
    if (isFind || event.key === "/") {
      event.preventDefault();
      byId("search").focus();
      fieldById("search").select();
    } else if (event.key === "Escape") {
      store.change(state.zoom ? { zoom: "" } : { from: "", to: "", window: "" });
    } else if (event.key.toLowerCase() === "n") {
      this.goToMatch(event.shiftKey ? -1 : 1);
    } else if (event.key.toLowerCase() === "b") {
      this.showView(view === "bottom-up" ? "" : "bottom-up");
    }
  }
}
