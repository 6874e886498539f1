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
 * @param {boolean} isOfGroup The worst request of a group can itself be the culprit of the others.
 * @returns {Content[]}
 */
export function culpritLinks(navigator, victim, culprit, isOfGroup = false) {
  if (!culprit) return [];
  const { listing } = navigator.scene.recording;
  const own = listing.requests[culprit.request - 1];
  const stacks = navigator.stacksOfCulprit(victim, culprit);
  const command = !own && culprit.id && listing.command(`--trace ${culprit.id}`);
  const links = [
    own &&
      (isOfGroup || own !== victim) &&
      link("The culprit's request", () => navigator.openRequest(own)),
    stacks && link("The culprit's stack", () => navigator.jump(stacks)),
    command && element("span", {}, "For the culprit's request, run ", element("code", {}, command)),
  ].filter((it) => it instanceof Node);
  return links.length > 0 ? [" ", element("span", { className: "links" }, ...links)] : [];
}
