// The state from which every view is drawn. It is kept in the URL's fragment, so reloading, Back
// and shared links all restore the view. Users keep such links, so the keys must not change.

/** Every value is a text. An empty text is the default, and is left out of the URL. */
export const DEFAULTS = {
  event: "",
  /**
   * The view is "causes", "requests", "path", "bottom-up" or "method". The default is the flame
   * graph.
   */
  view: "",
  service: "",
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
  peer: "",
  file: "",
  /** Selects a group of slow requests, by the id of the worst one. */
  cause: "",
  /** The id of the open request. A link can also give its trace or its logging context. */
  request: "",
  /** The fragment of the state that was left for a request or a culprit. */
  back: "",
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
  /** These keep the zoom of the flame graph and of the bottom-up graph while another view is shown. */
  graphZoom: "",
  bottomUpZoom: "",
  method: "",
  /** The table is sorted by total if this is "total", and otherwise by self. */
  order: "",
  /** The table keeps to "java" or to "application" methods. By default it has all frames. */
  frames: "",
  /** The timeline and the table are each hidden by the value "hidden". */
  timeline: "",
  table: "",
  /** The theme is "light" or "dark". The default is the system's theme. */
  theme: "",
};

/** @typedef {typeof DEFAULTS} State */

export const NO_FILTERS = {
  service: "",
  threads: "",
  state: "",
  route: "",
  context: "",
  peer: "",
  file: "",
  cause: "",
  waiters: "",
  waitingIn: "",
  from: "",
  to: "",
  window: "",
};

/**
 * @param {string} fragment
 * @returns {State}
 */
export function parseState(fragment) {
  const given = new URLSearchParams(fragment);
  const entries = Object.keys(DEFAULTS).map((key) => [key, given.get(key) ?? ""]);
  return Object.fromEntries(entries);
}

/** @param {State} state */
export function fragmentOf(state) {
  return `${new URLSearchParams(Object.entries(state).filter(([, value]) => value !== ""))}`;
}

/** Holds the state, and keeps it in step with the URL and the browser's history. */
export class Store {
  /**
   * @param {Partial<State>} opening The state of a URL that has no fragment.
   * @param {() => void} onChange
   */
  constructor(opening, onChange) {
    const stateInUrl = () => parseState(location.hash.slice(1));
    const fragment = fragmentOf({ ...DEFAULTS, ...opening });
    if (!location.hash && fragment) history.replaceState(null, "", `#${fragment}`);
    this.state = stateInUrl();
    this.onChange = onChange;
    this.wasTyping = false;
    addEventListener("popstate", () => {
      this.state = stateInUrl();
      this.wasTyping = false;
      onChange();
    });
    // A reload without a fragment gives the opening state, so the default state then needs one.
    this.emptyFragment = fragment ? "view=" : "";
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
    // The history notes how far the page is scrolled, so it comes before the views change that.
    history[replacesEntry ? "replaceState" : "pushState"](
      null,
      "",
      `#${fragment || this.emptyFragment}`,
    );
    this.onChange();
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
