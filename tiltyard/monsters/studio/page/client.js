// Calls the server, and keeps the page's state in the address bar so that every view has a link.
import { fill, problem } from "./dom.js";

/** The studio has stopped, or does not accept this page's token. */
export class Disconnected extends Error {}

const STOPPED = "The studio has stopped. Start it again, and open the address that it prints.";

const tokenInAddress = () => new URLSearchParams(location.search).get("token");

/** Storage belongs to one port, where a cookie would go to every server on this machine. */
export const token = () => tokenInAddress() ?? localStorage.getItem("token");

/** Moves the token out of the address, so that bookmarks have none. An old one is dropped. */
export async function storeToken() {
  if (tokenInAddress() == null) return;
  try {
    if ((await post("contents", {})).status !== 401) localStorage.setItem("token", token());
    history.replaceState(null, "", location.pathname + location.hash);
  } catch {
    // A browser that refuses storage keeps the token in its address.
  }
}

function post(route, given) {
  const headers = {
    "Content-Type": "application/json",
    Authorization: `token ${encodeURIComponent(token())}`,
  };
  return fetch(`api/${route}`, { method: "POST", headers, body: JSON.stringify(given) }).catch(
    () => {
      throw new Disconnected(STOPPED);
    },
  );
}

export async function ask(route, given = {}) {
  const response = await post(route, given);
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (response.status === 401) throw new Disconnected(answer.error);
  if (!response.ok) throw Object.assign(new Error(answer.error), { approval: answer.approval });
  return answer;
}

/** Returns a function that renders into `element`. Of calls made while it waits, the last runs. */
export function renderLatest(element, render) {
  let next = null,
    isWaiting = false;
  return async (...args) => {
    next = args;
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

/** Repeats `work` while `element` is on the page, until it returns true. */
export async function repeat(element, milliseconds, work) {
  do await new Promise((done) => setTimeout(done, milliseconds));
  while (element.isConnected && (document.hidden || !(await work().catch(() => false))));
}

export function place() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view: view || "runs", ...Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, changes = {}) {
  const { view: _, ...kept } = { ...place(), ...changes };
  return `#${view}?${new URLSearchParams(Object.entries(kept).filter(([, value]) => value != null))}`;
}

export const go = (changes, view = place().view) => {
  location.hash = link(view, changes);
};
export const remember = (changes) => history.replaceState(null, "", link(place().view, changes));
