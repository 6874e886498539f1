// The state from which every view is drawn. It is kept in the URL's fragment, so reloading, Back
// and shared links all restore the view. Users keep such links, so the keys must not change.

/** Every value is a text. An empty text is the default, and is left out of the URL. */
const DEFAULTS = {
  event: "",
  /** The view is "bottom-up", "method" or "requests". The default is the flame graph. */
  view: "",
  /**
   * The selected threads: "thread:" or "pool:" and a name, as `Recording.threadFilter` gives them,
   * or "process:" and a pid.
   */
  threads: "",
  /** The name of a thread state, or "all". The default is every state but idle. */
  state: "",
  route: "",
  /** An entry of the logging context, as "key=value". */
  context: "",
  /** The id of the selected request. A link can also give its trace or its logging context. */
  request: "",
  /**
   * When lock holders are shown, this selects the threads that waited. It is spelled like
   * `threads`.
   */
  waiters: "",
  /** When lock holders are shown, this names a frame that the waiters' stacks must have. */
  waitingIn: "",
  /**
   * The ends of the selected range are offsets from the start, in seconds unless they have units.
   */
  from: "",
  to: "",
  /** The range that the timeline shows, as two offsets with a comma between them. */
  window: "",
  /** The pool that is expanded, so that each of its threads has a lane. */
  lanes: "",
  search: "",
  regex: "",
  /** The address of the box that is zoomed to the whole width, as `Box.address` gives it. */
  zoom: "",
  method: "",
  /** The table is sorted by total if this is "total", and otherwise by self. */
  order: "",
  /** The timeline and the table are each hidden by the value "hidden". */
  timeline: "",
  table: "",
  /** The theme is "light" or "dark". The default is the system's theme. */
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

/** Holds the state, and keeps it in step with the URL and the browser's history. */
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
   * @param {boolean} isTyping Consecutive keystrokes share one entry in the history.
   */
  change(changes, isTyping = false) {
    const state = { ...this.state, ...changes };
    const fragment = fragmentOf(state);
    if (fragment === fragmentOf(this.state)) return;
    const replacesEntry = isTyping && this.wasTyping;
    this.state = state;
    this.wasTyping = isTyping;
    this.onChange();
    history[replacesEntry ? "replaceState" : "pushState"](null, "", fragment);
  }

  /**
   * Sets a key to a value, or back to its default if it has that value already.
   * @param {keyof State} key
   * @param {string} value
   */
  toggle(key, value) {
    this.change({ [key]: this.state[key] === value ? "" : value });
  }
}
