// The one place that holds unsaved rules. The browser's storage keeps them for each file.
import { ask } from "./client.js";

const PREFIX = "rule-draft ";
const keyOf = (folder, monster, file) => PREFIX + JSON.stringify([folder, file || [monster]]);

function stored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

export const hasDraft = (folder, monster, file) => stored(keyOf(folder, monster, file)) != null;

/** Calls `listener` when another tab has changed a draft. */
export const onOtherTab = (listener) =>
  addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && listener());

export class RuleDraft {
  #key;
  #unedited;
  isKept = true; // This is false if the browser has refused to store the draft.

  /** Returns the draft of what the route `rules` opened, or null if there is nothing to edit. */
  static async of(monster, { folder, file, draft: unedited }) {
    const key = keyOf(folder, monster, file);
    let value = stored(key) ?? structuredClone(unedited);
    if (unedited && value.text !== unedited.text)
      value = await ask("merge_rules", { monster, file, draft: value });
    return value ? new RuleDraft(key, value, unedited) : null;
  }

  constructor(key, value, unedited) {
    this.#key = key;
    this.#unedited = JSON.stringify(unedited?.forms);
    this.value = value;
    this.keep();
  }

  get isEdited() {
    return this.value.version != null || JSON.stringify(this.value.forms) !== this.#unedited;
  }

  /** Call it after each change to `value`. */
  keep() {
    try {
      if (this.isEdited) localStorage.setItem(this.#key, JSON.stringify(this.value));
      else localStorage.removeItem(this.#key);
      this.isKept = true;
    } catch {
      this.isKept = !this.isEdited;
    }
  }

  discard() {
    if (stored(this.#key)) localStorage.removeItem(this.#key);
  }
}
