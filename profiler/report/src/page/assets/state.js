// The one object from which every view is drawn. It lives in the URL's fragment, as text.

/** An empty text is the default, and is left out of the URL. */
const DEFAULTS = {
  event: "",
  /** "bottom-up", "method" or "requests". */
  view: "",
  /** "thread:", "pool:" or "process:", and then its name or id, as `Recording.choiceOf` has it. */
  threads: "",
  /** The name of a state, or "all". The default is all but idle. */
  state: "",
  route: "",
  /** A key of the logging context, "=", and its value. */
  context: "",
  /** The id of a trace, or without traces, the logging context. */
  request: "",
  /** For holders of locks: the threads that waited, as in `threads`, and a frame of their stacks. */
  waiters: "",
  waitingIn: "",
  /** Times from the start, in seconds unless they have units. */
  from: "",
  to: "",
  /** Two more of those, with a comma between: the part that the timeline shows. */
  window: "",
  /** The pool whose threads have a lane each. */
  lanes: "",
  search: "",
  regex: "",
  /** The keys of the frames that lead to the one that takes the whole width. */
  zoom: "",
  method: "",
  /** "total", for the table. */
  order: "",
  /** These two can be "hidden". */
  timeline: "",
  table: "",
  /** "light" or "dark". The default is the system's. */
  theme: "",
};

/** @typedef {typeof DEFAULTS} State */

export const NO_FILTERS = {
  threads: "",
  state: "",
  route: "",
  context: "",
  request: "",
  waiters: "",
  waitingIn: "",
  from: "",
  to: "",
  window: "",
};

/** @returns {State} */
function stateInUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.keys(DEFAULTS).map((key) => [key, given.get(key) ?? ""]);
  return Object.fromEntries(entries);
}

/** @param {State} state */
function fragmentOf(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value !== ""))}`;
}

export class Store {
  /** @param {() => void} onChange */
  constructor(onChange) {
    this.state = stateInUrl();
    this.onChange = onChange;
    this.wasTyping = false;
    addEventListener("popstate", () => {
      this.state = stateInUrl();
      this.wasTyping = false;
      onChange();
    });
  }

  /**
   * @param {Partial<State>} changes
   * @param {boolean} isTyping A run of such changes is one step for Back.
   */
  change(changes, isTyping = false) {
    const state = { ...this.state, ...changes };
    const fragment = fragmentOf(state);
    if (fragment === fragmentOf(this.state)) return;
    const goesOn = isTyping && this.wasTyping;
    this.state = state;
    this.wasTyping = isTyping;
    this.onChange();
    history[goesOn ? "replaceState" : "pushState"](null, "", fragment);
  }

  /**
   * @param {keyof State} key
   * @param {string} value
   */
  toggle(key, value) {
    this.change({ [key]: this.state[key] === value ? "" : value });
  }
}
