// One rule as a form, with a slot for each field's mistake and one for what the check finds.
import { conditionBuilder } from "./conditions.js";
import { badge, fill, h, labelled, menu, note, problem } from "./dom.js";

const VERBS = [
  ["never", "Never"],
  ["only", "Only"],
  ["prefer", "Prefer"],
  ["avoid", "Avoid"],
];

/** Shows the chosen actions, each of which can be removed, and a menu of the others. */
export function actionChooser(monster, chosen, onchange) {
  const names = monster.actions[0].flatMap((_, depth) => monster.actions.map((one) => one[depth]));
  const isChosen = (name) => chosen.some((one) => one.toLowerCase() === name.toLowerCase());
  const others = [...new Set(names)].filter((one) => !isChosen(one));
  return [
    chosen.map((name, place) =>
      h(
        "button.chip",
        { title: "Remove it", onclick: () => onchange(chosen.toSpliced(place, 1)) },
        `${name} ×`,
      ),
    ),
    menu("Add an action", [["", "+ an action"], ...others], "", (one) =>
      onchange([...chosen, one]),
    ),
  ];
}

/** `set` takes a field and its value. `up` and `down` are missing where it cannot move. */
export function ruleCard(monster, form, { set, remove, up, down }) {
  const slot = (field) => h("div", { "data-field": field });
  const typed = (field, label) => ({
    "aria-label": label,
    placeholder: label,
    oninput: ({ target }) => set(field, target.value),
  });
  const arrow = (text, label, onclick) =>
    h("button.quiet", { "aria-label": label, title: label, disabled: !onclick, onclick }, text);
  const kind = h("span"),
    effect = h("div.toolbar");

  function drawEffect() {
    const isSoft = ["prefer", "avoid"].includes(form.verb);
    const choose = (field) => (value) => {
      set(field, value);
      drawEffect();
    };
    const weight = h("input.short", {
      type: "number",
      value: form.weight,
      step: "any",
      oninput: ({ target }) => set("weight", target.value ? target.valueAsNumber : null),
    });
    fill(kind, badge(isSoft ? "soft" : "hard"));
    fill(
      effect,
      menu("Verb", VERBS, form.verb, choose("verb")),
      actionChooser(monster, form.actions, choose("actions")),
      isSoft && labelled("Weight", weight),
    );
  }

  drawEffect();
  return h(
    "section.card.editing",
    h(
      "div.toolbar.title",
      h("input.grows", { value: form.id, ...typed("id", "Name") }),
      kind,
      arrow("↑", "Move up", up),
      arrow("↓", "Move down", down),
      h("button.quiet", { onclick: remove }, "Remove"),
    ),
    slot("id"),
    form.comments.length > 0 && h("p.comments", form.comments.join("\n")),
    conditionBuilder(monster, form.when, (text) => set("when", text)),
    slot("when"),
    effect,
    slot("actions"),
    slot("weight"),
    h("textarea", { rows: form.reason.split("\n").length, ...typed("reason", "Why") }, form.reason),
    slot("reason"),
    h("div.findings.stack"),
  );
}

export function markMistakes(card, mistakes) {
  for (const slot of card.querySelectorAll("[data-field]")) {
    const mistake = mistakes[slot.dataset.field];
    fill(slot, mistake && problem(mistake));
  }
}

export function markFindings(card, findings) {
  fill(
    card.querySelector(".findings"),
    findings.map((one) => (one.isProblem ? problem(one.message) : note(one.message))),
  );
}
