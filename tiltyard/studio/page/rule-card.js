// One rule as a form. Each field has a slot, `data-field`, for its mistake.
import { conditionBuilder } from "./conditions.js";
import { badge, h, labelled, menu } from "./dom.js";

const VERBS = [
  ["never", "Never"],
  ["only", "Only"],
  ["prefer", "Prefer"],
  ["avoid", "Avoid"],
];

export function ruleCard(monster, form, changed, remove) {
  const mistake = (field) => h("div", { "data-field": field });
  const set = (field, isRedrawn) => (value) => {
    form[field] = value;
    changed(isRedrawn);
  };
  const text = (field, label) =>
    h("input.grows", {
      value: form[field],
      "aria-label": label,
      placeholder: label,
      oninput: ({ target }) => set(field)(target.value),
    });
  const isSoft = ["prefer", "avoid"].includes(form.verb);
  const names = [
    ...new Set(monster.actions[0].flatMap((_, depth) => monster.actions.map((one) => one[depth]))),
  ];
  const weight = h("input.short", {
    type: "number",
    value: form.weight,
    step: "any",
    oninput: ({ target }) => set("weight")(target.valueAsNumber),
  });
  return h(
    "section.card.editing",
    h(
      "div.toolbar.title",
      text("id", "Name"),
      badge(isSoft ? "soft" : "hard"),
      h("button.quiet", { onclick: remove }, "Remove"),
    ),
    mistake("id"),
    conditionBuilder(monster, form.when, set("when")),
    mistake("when"),
    h(
      "div.toolbar",
      menu("Verb", VERBS, form.verb, set("verb", true)),
      form.actions.map((name) =>
        h(
          "button.chip",
          {
            title: "Remove it",
            onclick: () => set("actions", true)(form.actions.filter((one) => one !== name)),
          },
          name,
          " ×",
        ),
      ),
      menu(
        "Add an action",
        [["", "+ an action"], ...names.filter((one) => !form.actions.includes(one))],
        "",
        (one) => set("actions", true)([...form.actions, one]),
      ),
      isSoft && labelled("Weight", weight),
    ),
    mistake("actions"),
    mistake("weight"),
    text("reason", "Why"),
    mistake("reason"),
  );
}
