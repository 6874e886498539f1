// Wires the controls to the views.

import { describe, element, percent, tableRows } from "./details.js";
import { CHANGES } from "./difference.js";
import { Graph } from "./graph.js";
import { COLOURS, KINDS, Profile } from "./profile.js";
import { Box } from "./tree.js";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/** @param {string} id */
function isPressed(id) {
  return byId(id).getAttribute("aria-pressed") === "true";
}

/**
 * @param {string} id
 * @param {boolean} state
 */
function press(id, state = !isPressed(id)) {
  byId(id).setAttribute("aria-pressed", String(state));
  return state;
}

class Page {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.root = Box.root(profile, false, profile.stacks);
    this.times = profile.times(profile.stacks);
    this.graph = new Graph(byId("graph"), this.root);
    byId("heading").textContent = profile.data.heading;
    byId("quality").textContent = profile.data.quality;
    this.fillLegend();
    this.threadChoices = this.listThreads();
    this.setDark(matchMedia("(prefers-color-scheme: dark)").matches);
    this.listenToControls();
    this.listenToGraph();
    this.search();
  }

  fillLegend() {
    const { unit, frames, difference } = this.profile.data;
    const usual = KINDS.slice(0, KINDS.indexOf(unit === "bytes" ? "class" : "kernel") + 1);
    // Most files do not say how a Java method ran.
    const isTierKnown = !frames.some(([, , , kind]) => kind === "Java");
    const kinds = isTierKnown ? usual : ["Java", ...usual.slice(usual.indexOf("inlined"))];
    const colours = difference
      ? Object.entries(CHANGES)
      : kinds.map((kind) => [kind, COLOURS[kind]]);
    for (const [title, colour] of colours) {
      const entry = element("li", title);
      entry.style.background = `var(${colour})`;
      byId("legend").append(entry);
    }
  }

  /** Each thread by its name, and each pool by the name that its threads share. */
  listThreads() {
    const names = this.profile.data.threads;
    const samples = names.map(() => 0);
    for (const stack of this.profile.stacks) samples[stack.thread] += stack.samples;
    /** @type {Map<string, {threads: Set<number>, samples: number}>} */
    const choices = new Map();
    names.forEach((name, thread) => {
      if (name === "") return;
      for (const title of new Set([name.replace(/\d+/g, "*"), name])) {
        const choice = choices.get(title) ?? { threads: new Set(), samples: 0 };
        choice.threads.add(thread);
        choice.samples += samples[thread];
        choices.set(title, choice);
      }
    });
    const known = new Set(names);
    const useful = [...choices].filter(([title, it]) => it.threads.size > 1 || known.has(title));
    useful.sort((a, b) => b[1].samples - a[1].samples);
    byId("thread").append(new Option("All threads", "all"));
    useful.forEach(([title, choice], index) => {
      const share = percent(choice.samples, this.root.samples);
      byId("thread").append(new Option(`${title} (${share})`, String(index)));
    });
    return useful.map(([, choice]) => choice.threads);
  }

  listenToControls() {
    byId("search").oninput = () => this.search();
    byId("thread").onchange = () => this.rebuild();
    byId("reset").onclick = () => this.graph.show(this.root);
    byId("dark").onclick = () => this.setDark(!isPressed("dark"));
    byId("bottom-up").onclick = () => {
      press("bottom-up");
      this.rebuild();
    };
    byId("show-table").onclick = () => {
      byId("top").hidden = !press("show-table");
    };
    for (const order of ["by-self", "by-total"]) {
      byId(order).onclick = () => {
        press("by-total", !press("by-self", order === "by-self"));
        this.fillTable();
      };
    }
    byId("top").onclick = ({ target }) => {
      if (target instanceof HTMLButtonElement && target.title) this.searchFor(target.title);
    };
    document.onkeydown = (event) => this.handleKey(event);
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    const isTyping = ["search", "thread", "event"].map(byId).some((it) => it === event.target);
    const hasModifier = event.ctrlKey || event.metaKey;
    if (event.key === "Escape" && !isTyping) {
      this.graph.show(this.root);
    } else if ((event.key === "/" && !isTyping) || (event.key === "f" && hasModifier)) {
      event.preventDefault();
      byId("search").select();
    } else if (event.key === "b" && !isTyping && !hasModifier) {
      byId("bottom-up").click();
    }
  }

  listenToGraph() {
    const [canvas, tooltip] = [this.graph.canvas, byId("tooltip")];
    /** @type {Box | undefined} */
    let hovered;
    canvas.onclick = (event) => {
      const box = this.graph.boxAt(event);
      if (box && (event.altKey || event.shiftKey)) this.searchFor(box.title);
      else if (box) this.graph.show(box);
    };
    canvas.onmouseleave = () => {
      tooltip.hidden = true;
    };
    canvas.onmousemove = (event) => {
      const box = this.graph.boxAt(event);
      if (box && box !== hovered) tooltip.replaceChildren(...describe(box, this.root.samples));
      hovered = box;
      tooltip.hidden = !box;
      canvas.style.cursor = box ? "pointer" : "";
      const { width, height } = tooltip.getBoundingClientRect();
      const fitsBelow = event.clientY + height + 20 < innerHeight;
      tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - width - 4)}px`;
      tooltip.style.top = `${event.clientY + (fitsBelow ? 18 : -height - 8)}px`;
    };
  }

  /** @param {boolean} isDark */
  setDark(isDark) {
    document.documentElement.classList.toggle("dark", press("dark", isDark));
    this.graph.draw();
  }

  rebuild() {
    const threads = this.threadChoices[Number(byId("thread").value)];
    const stacks = this.profile.stacks.filter((stack) => threads?.has(stack.thread) ?? true);
    this.root = Box.root(this.profile, isPressed("bottom-up"), stacks);
    this.times = this.profile.times(stacks);
    this.graph.frame.scrollTop = 0;
    this.graph.show(this.root);
    this.search();
  }

  /** @param {string} name */
  searchFor(name) {
    byId("search").value = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
    this.search();
  }

  search() {
    const query = byId("search").value.trim();
    this.graph.marked = this.profile.search(query);
    const samples = query ? this.profile.samplesWith(this.root.stacks, this.graph.marked) : 0;
    byId("matched").value = query && `Matched: ${percent(samples, this.root.samples)}`;
    this.graph.draw();
    this.fillTable();
  }

  fillTable() {
    const order = isPressed("by-self") ? "self" : "total";
    const isSearching = byId("search").value.trim() !== "";
    const isWanted = (/** @type {number} */ name) => !isSearching || this.graph.marked[name] > 0;
    const { names, difference } = this.profile.data;
    const all = difference ? undefined : this.root.samples;
    const rows = tableRows(names, this.times, order, all, isWanted);
    byId("top")
      .querySelector("tbody")
      ?.replaceChildren(...rows);
  }
}

/** Returns the data of the event that the URL names, and offers the others. */
function chooseEvent() {
  const events = (byId("data").textContent ?? "")
    .trim()
    .split(/\s+/)
    .map((line) => line.split(":"));
  const [chosen, packed] = events.find(([name]) => `#${name}` === location.hash) ?? events[0];
  byId("event").append(...events.map(([name]) => new Option(name, name, false, name === chosen)));
  byId("event").hidden = events.length === 1;
  byId("event").onchange = () => {
    location.hash = byId("event").value;
  };
  window.onhashchange = () => location.reload();
  return packed;
}

Profile.unpack(chooseEvent()).then(
  (profile) => new Page(profile),
  (error) => {
    byId("heading").textContent = `This file is damaged, or the browser is too old: ${error}`;
  },
);
