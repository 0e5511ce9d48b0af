// The server, and the address bar, which holds all that a link needs.
import { fill, problem } from "./dom.js";

export async function ask(route, given = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${route}`, { ...options, body: JSON.stringify(given) }).catch(
    () => {
      throw new Error("The studio has stopped. Start it again, and reload this page.");
    },
  );
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** Keeps `element` showing the newest wish. Those made while it waits are skipped, but for the last. */
export function showing(element, render) {
  let next = null,
    isWaiting = false;
  return async (...wish) => {
    next = wish;
    if (isWaiting) return;
    isWaiting = true;
    element.setAttribute("aria-busy", "true");
    while (next) {
      const now = next;
      next = null;
      fill(element, await render(...now).catch(problem));
    }
    element.removeAttribute("aria-busy");
    isWaiting = false;
  };
}

/** For as long as `element` is on the page, or until `work` returns true. */
export async function repeat(element, milliseconds, work) {
  do await new Promise((done) => setTimeout(done, milliseconds));
  while (element.isConnected && (document.hidden || !(await work().catch(() => false))));
}

export function place() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, ...Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, changes = {}) {
  const { view: _, ...kept } = { ...place(), ...changes };
  return `#${view}?${new URLSearchParams(Object.entries(kept).filter(([, value]) => value != null))}`;
}

export const go = (changes, view = place().view) => {
  location.hash = link(view, changes);
};
export const remember = (changes) => history.replaceState(null, "", link(place().view, changes));
