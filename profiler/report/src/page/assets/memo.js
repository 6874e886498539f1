// Lets each step from the state to the screen run only when what it depends on has changed.

/**
 * Remembers the result for the last arguments.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...given: Arguments) => Result} compute
 * @returns {(...given: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{given: Arguments, result: Result} | undefined} */
  let last;
  return (...given) => {
    if (!last?.given.every((it, index) => Object.is(it, given[index]))) {
      last = { given, result: compute(...given) };
    }
    return last.result;
  };
}

/** For a view: a function that says whether its arguments differ from those of its last call. */
export function changeDetector() {
  const stamp = memo((/** @type {unknown[]} */ ..._) => ({ isNew: true }));
  return (/** @type {unknown[]} */ ...inputs) => {
    const last = stamp(...inputs);
    const { isNew } = last;
    last.isNew = false;
    return isNew;
  };
}
