// What the views need of the document. Text only ever becomes a text node or an attribute's value.

/** @typedef {Node | string} Content */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function fieldById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Content | false)[]} content
 */
export function element(tag, properties, ...content) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...content.filter((it) => it !== false));
  return made;
}

/**
 * A button that reads as part of a sentence.
 * @param {string} text
 * @param {() => void} onclick
 */
export function link(text, onclick) {
  return element("button", { className: "link", onclick }, text);
}

/**
 * @param {HTMLElement} button
 * @param {boolean} isPressed
 */
export function press(button, isPressed) {
  button.setAttribute("aria-pressed", String(isPressed));
}

/**
 * Clears a canvas, and makes it sharp at this size.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function penFor(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

/**
 * @param {MouseEvent} pointer
 * @param {string[]} lines With none, it is hidden.
 */
export function showTooltip({ clientX, clientY }, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  tooltip.hidden = lines.length === 0;
  const { width, height } = tooltip.getBoundingClientRect();
  const fitsBelow = clientY + height + 20 < innerHeight;
  tooltip.style.left = `${Math.max(Math.min(clientX + 12, innerWidth - width - 4), 0)}px`;
  tooltip.style.top = `${clientY + (fitsBelow ? 18 : -height - 8)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
