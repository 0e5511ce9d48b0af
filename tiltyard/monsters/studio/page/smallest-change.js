// The search for the smallest edit that changes a decision, on top of the user's own edits.
import { renderLatest } from "./client.js";
import { action } from "./decision.js";
import { card, fill, h, labelled, menu, note } from "./dom.js";

/**
 * `search(wanted)` gives what the server found, with `nameOf(edit)` and `adopt(edits)` for the
 * moment that was searched. `forget` is to be called when that moment changes.
 */
export function smallestChange(monster, search) {
  const found = h("div"),
    names = [["", "any other action"], ...new Set(monster.actions.flat())];
  const wanted = menu("Wanted action", names, "", forget);
  let asked = null;

  function forget() {
    asked = null;
    fill(found);
  }

  function line(edit, nameOf) {
    const beyond = edit.capped && (edit.value < edit.before ? "over " : "under ");
    return h(
      "span",
      `${nameOf(edit)} `,
      h("b", beyond, `${edit.before} → ${edit.value}`),
      edit.pretended && h("small", " only pretended"),
    );
  }

  const show = renderLatest(found, async () => {
    const own = (asked = Symbol());
    const { already, changes, nameOf, adopt } = await search(wanted.value || null);
    if (own !== asked) return null;
    if (already) return note("It does that already.");
    if (!changes.length)
      return note("No change of up to three features was found. A clock or a rule may hold it.");
    return changes.map((one) =>
      h(
        "button.change",
        { onclick: () => adopt(one.edits) },
        one.edits.map((edit) => line(edit, nameOf)),
        action(monster, one.action),
      ),
    );
  });

  const toolbar = h(
    "div.toolbar",
    labelled("that leads to", wanted),
    h("button", { onclick: () => show() }, "Find it"),
  );
  return { element: card("The smallest change", toolbar, found), forget };
}
