// A sentence's behaviours as a form: each prefers or avoids some actions, under a condition.
import { conditionBuilder } from "./conditions.js";
import { fill, h, menu } from "./dom.js";
import { actionChooser } from "./rule-card.js";

const VERBS = [
  ["prefer", "Prefer"],
  ["avoid", "Avoid"],
];

export const newBehaviour = () => ({ verb: "prefer", actions: [], when: "always" });

/** The form edits `behaviours` in place. `circumstances` maps words to conditions. */
export function behaviourForm(game, circumstances, behaviours) {
  const form = h("div.stack");
  const words = Object.entries(circumstances).map(([word, when]) => [when, word]);
  const redrawing = (change) => (value) => {
    change(value);
    draw();
  };

  function fields(behaviour, place) {
    const set = (field) => (value) => Object.assign(behaviour, { [field]: value });
    const remove = () => behaviours.splice(place, 1);
    return h(
      "div.stack.behaviour",
      h(
        "div.toolbar",
        menu("Verb", VERBS, behaviour.verb, set("verb")),
        actionChooser(game, behaviour.actions, redrawing(set("actions"))),
        words.length > 0 &&
          menu("Circumstance", [["", "Set a circumstance…"], ...words], "", redrawing(set("when"))),
        behaviours.length > 1 && h("button.quiet", { onclick: redrawing(remove) }, "Remove"),
      ),
      conditionBuilder(game, behaviour.when, set("when")),
    );
  }

  function draw() {
    const add = redrawing(() => behaviours.push(newBehaviour()));
    fill(
      form,
      behaviours.map(fields),
      h("div", h("button.quiet", { onclick: add }, "+ a behaviour")),
    );
  }

  draw();
  return form;
}
