// Helpers for building the document. Names come from untrusted files, so text only ever becomes a
// text node or an attribute's value, and is never parsed as markup.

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
 * Creates an element. Content that is `false` is left out, so a caller can write `condition &&
 * child`.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Content | false)[]} content
 */
export function element(tag, properties, ...content) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...content.filter((it) => it !== false));
  return created;
}

/**
 * Creates a button that looks like a link, for use within a sentence. Its click does not reach the
 * row that it is in.
 * @param {string} text
 * @param {() => void} onclick
 */
export function link(text, onclick) {
  const button = element("button", { className: "link" }, text);
  button.onclick = (event) => {
    event.stopPropagation();
    onclick();
  };
  return button;
}

/**
 * Greys a button out. It keeps its place and can keep the focus, which a hidden or a disabled button
 * would lose.
 * @param {HTMLElement} button
 * @param {boolean} isAvailable
 */
export function setAvailable(button, isAvailable) {
  button.ariaDisabled = isAvailable ? null : "true";
}

/**
 * @param {HTMLElement} button
 * @param {boolean} isPressed
 */
export function setPressed(button, isPressed) {
  button.setAttribute("aria-pressed", String(isPressed));
}

/**
 * Keeps an element from becoming lower than it is now, or lets it have its own height again.
 * @param {HTMLElement} box
 * @param {boolean} isHeld
 */
export function holdHeight(box, isHeld) {
  box.style.minHeight = isHeld ? `${box.getBoundingClientRect().height}px` : "";
}

/**
 * Clears a canvas, gives it this size in CSS pixels at the screen's full resolution, and returns
 * its drawing context.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function resetCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const ctx = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  ctx.scale(devicePixelRatio, devicePixelRatio);
  ctx.font = "11px system-ui, sans-serif";
  ctx.textBaseline = "middle";
  return ctx;
}

/**
 * @param {MouseEvent} pointer
 * @param {string[]} lines If there are no lines, the tooltip is hidden.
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
