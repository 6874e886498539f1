// Finds the texts that match. A pattern can take for ever, so it runs in a worker that can be ended.

const PATTERN_MILLIS = 1500;

/**
 * @typedef {object} Found
 * @property {Uint8Array} [marks] For each text, if there is a search and it is done.
 * @property {string} [status] Why there are none.
 */

/**
 * Compiles a regular expression that ignores letter case, and throws if it is invalid. As on the
 * command line, `[]` stands for the brackets of an array, since an empty class could match nothing.
 * @param {string} query
 */
export function compilePattern(query) {
  return new RegExp(query.replaceAll("[]", "\\[\\]"), "i");
}

/**
 * Runs in the worker, and so can use nothing around it.
 * @param {MessageEvent<[RegExp, string[]]>} message
 */
function matchPattern({ data: [pattern, texts] }) {
  postMessage("begun");
  postMessage(Uint8Array.from(texts, (text) => Number(pattern.test(text))));
}

export class Searcher {
  /**
   * @param {string[]} texts
   * @param {() => void} onFound Called when a pattern's result has come.
   */
  constructor(texts, onFound) {
    this.texts = texts;
    this.onFound = onFound;
    this.asked = { query: "", isPattern: false };
    /** @type {Found} */
    this.found = {};
    this.stop = () => {};
  }

  /**
   * Letter case does not matter.
   * @param {string} query
   * @param {boolean} isPattern
   */
  find(query, isPattern) {
    if (query !== this.asked.query || isPattern !== this.asked.isPattern) {
      this.asked = { query, isPattern };
      this.stop();
      this.found = query === "" ? {} : isPattern ? this.startPattern(query) : this.findText(query);
    }
    return this.found;
  }

  /** @param {string} query */
  findText(query) {
    const wanted = query.toLowerCase();
    return {
      marks: Uint8Array.from(this.texts, (text) => Number(text.toLowerCase().includes(wanted))),
    };
  }

  /**
   * @param {string} query
   * @returns {Found}
   */
  startPattern(query) {
    let pattern;
    try {
      pattern = compilePattern(query);
    } catch {
      return {
        status:
          "This is no regular expression. Put a \\ before each bracket that is meant as text.",
      };
    }
    const source = URL.createObjectURL(
      new Blob([`onmessage = ${matchPattern}`], { type: "text/javascript" }),
    );
    const worker = new Worker(source);
    let timer = 0;
    this.stop = () => {
      clearTimeout(timer);
      worker.onmessage = null;
      worker.terminate();
      URL.revokeObjectURL(source);
    };
    const finish = (/** @type {Found} */ found) => {
      this.stop();
      this.found = found;
      this.onFound();
    };
    const giveUp = () => finish({ status: "This pattern takes too long. Make it simpler." });
    worker.onerror = giveUp;
    worker.onmessage = ({ data }) => {
      if (data === "begun") timer = setTimeout(giveUp, PATTERN_MILLIS);
      else finish({ marks: data });
    };
    worker.postMessage([pattern, this.texts]);
    return { status: "Searching…" };
  }
}
