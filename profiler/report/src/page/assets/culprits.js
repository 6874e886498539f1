// Builds the links that lead from a request to whoever held it up.

import { element, link } from "./dom.js";

/**
 * @import { Culprit } from "./data.js"
 * @import { Content } from "./dom.js"
 * @import { Request } from "./listing.js"
 * @import { Navigator } from "./navigation.js"
 */

/**
 * Returns links to a culprit's request and to its stacks. For a request that the page lacks, it gives
 * the command that tells of it.
 * @param {Navigator} navigator
 * @param {Request} victim
 * @param {Culprit | null | undefined} culprit
 * @returns {Content[]}
 */
export function culpritLinks(navigator, victim, culprit) {
  if (!culprit) return [];
  const { listing, holderEvent } = navigator.scene.recording;
  const own = listing.requests[culprit.request - 1];
  // The page of one trace has no samples of other requests, but for those of its locks' holders.
  const hasStacks = !listing.data.isOfOneTrace || (culprit.isHolder && holderEvent);
  const threads = hasStacks && navigator.threadFilter(culprit.thread, culprit.process);
  const command = !own && culprit.id && listing.command(`--trace ${culprit.id}`);
  const links = [
    own && own !== victim && link("The culprit's request", () => navigator.openRequest(own)),
    threads && link("The culprit's stack", () => navigator.showCulprit(victim, culprit, threads)),
    command && element("span", {}, "For the culprit's request, run ", element("code", {}, command)),
  ].filter((it) => it instanceof Node);
  return links.length > 0 ? [" ", element("span", { className: "links" }, ...links)] : [];
}
