import { ask, go, link, place, showing } from "../asking.js";
import * as parts from "../decision.js";
import { card, fill, h, labelled, menu, note, number, problem } from "../dom.js";
import { chosenFight } from "../fight-chooser.js";
import { entityName, fightMap, placeOf, shortName } from "../map.js";
import { seconds } from "../timeline.js";

let carried = []; // edits, on their way to the next tick

export async function whatIf({ monster }) {
  const { atlas } = monster,
    fight = await ask("fight", { monster: monster.path, fight: chosenFight() });
  const tick = Math.min(Math.max(Math.trunc(place().tick) || 0, 0), fight.frames.length - 1);
  const given = { monster: monster.path, fight: chosenFight(), tick },
    real = fight.frames[tick];
  const edits = new Map(),
    map = fightMap(monster, fight.scenery, drag),
    inputs = [];
  const outcome = h("section.card.outcome"),
    found = h("div"),
    fields = h("div.fields");
  let seen = real,
    wanted = "";

  const nameOf = ({ feature, entity }) =>
    entity < 0
      ? feature
      : `${entityName(atlas, real.entities[entity], entity)}: ${shortName(feature)}`;

  const update = showing(outcome, async () => {
    const listed = [...edits.values()],
      answer = await ask("what_if", { ...given, edits: listed });
    map.show((seen = answer));
    inputs.forEach((refresh) => refresh());
    const playOn = () =>
      ask("play_on", { ...given, edits: listed }).then(
        (kept) => go({ fight: kept.fight, tick }, "inspector"),
        (error) => outcome.append(problem(error)),
      );
    const isOther = answer.after.action !== answer.before.action;
    return [
      parts.part("As it was", parts.choice(monster, answer.before)),
      listed.length
        ? h(
            "div.after",
            { class: isOther && "other" },
            parts.part(
              isOther ? "Now it would" : "It would still",
              parts.choice(monster, answer.after),
            ),
          )
        : note("Drag anybody on the map, or change a value."),
      parts.alternatives(monster, answer.after),
      answer.after.rules.length > 0 && parts.rulesAtWork(answer.after),
      answer.obstacle
        ? note(`It cannot be played on. ${answer.obstacle}`)
        : answer.pretended.length > 0 &&
          note(
            `The game cannot set ${[...new Set(answer.pretended)].join(", ")}. The monster sees that for this one decision.`,
          ),
      h(
        "div.toolbar",
        h(
          "button.primary",
          { onclick: playOn, disabled: Boolean(answer.obstacle) },
          "Play on from here",
        ),
        h("button", { onclick: () => replace([]), disabled: !listed.length }, "Undo all"),
      ),
    ];
  });

  function set(feature, entity, value) {
    edits.delete(`${entity} ${feature}`); // so that the newest comes last
    edits.set(`${entity} ${feature}`, { feature, entity, value });
  }

  function replace(listed) {
    edits.clear();
    listed.forEach((one) => set(one.feature, one.entity, one.value));
    update();
  }

  function drag(entity, to) {
    const from = entity >= 0 && atlas.relative ? placeOf(atlas, seen.own) : [0, 0];
    const [names, columns] = entity < 0 ? [atlas.own, atlas.at] : [atlas.entity, atlas.places];
    columns.forEach((column, axis) =>
      set(names[column], entity, Number((to[axis] - from[axis]).toFixed(2))),
    );
    update();
  }

  function field(feature, entity, column) {
    const [min, max] = atlas.ranges[feature],
      value = () => (entity < 0 ? seen.own : seen.entities[entity])?.[column];
    const oninput = ({ target }) => {
      if (target.value !== "") {
        set(feature, entity, Number(target.value));
        update();
      }
    };
    const slider = h("input", {
      type: "range",
      min,
      max,
      step: (max - min) / 100,
      oninput,
      tabindex: -1,
      "aria-hidden": "true",
    });
    const box = h("input", {
      type: "number",
      min,
      max,
      step: "any",
      oninput,
      "aria-label": nameOf({ feature, entity }),
    });
    const row = h("div.field", h("span", { title: feature }, shortName(feature)), slider, box);
    inputs.push(() => {
      for (const one of [slider, box])
        if (one !== document.activeElement) one.value = Number(value()?.toPrecision(3));
      row.classList.toggle(
        "changed",
        value() !== (entity < 0 ? real.own : real.entities[entity])[column],
      );
    });
    return row;
  }

  function showFields(group) {
    inputs.length = 0;
    const entity = /^\d/.test(group) ? Number(group) : -1;
    fill(
      fields,
      (entity < 0 ? atlas.own : atlas.entity).map(
        (name, column) => (entity >= 0 || name.startsWith(group)) && field(name, entity, column),
      ),
    );
    inputs.forEach((refresh) => refresh());
  }

  const search = showing(found, async () => {
    const { changes } = await ask("smallest_change", { ...given, wanted: wanted || null });
    return changes.length
      ? changes.map((one) =>
          h(
            "button.change",
            { onclick: () => replace(one.edits) },
            one.edits.map((edit) =>
              h("span", nameOf(edit), " ", h("b", `${number(edit.before)} → ${edit.value}`)),
            ),
            parts.action(monster, one.action),
          ),
        )
      : note(
          "No change of up to three features does it here. A clock or a rule may be holding it.",
        );
  });

  const groups = [
    ["self", monster.species],
    ["world", "The world"],
    ...real.entities.map((one, n) => [n, entityName(atlas, one, n)]),
  ];
  const names = [["", "any other action"], ...new Set(monster.actions.flat())];
  const step = (by, text) =>
    h(
      "button",
      {
        disabled: !fight.frames[tick + by],
        onclick: () => {
          carried = [...edits.values()];
          go({ tick: tick + by });
        },
      },
      text,
    );
  map.show(real);
  showFields("self");
  replace(carried.splice(0).filter((one) => one.entity < real.entities.length));
  return [
    h(
      "div.toolbar",
      h("a.button", { href: link("inspector", { tick }) }, "Back to the fight"),
      step(-1, "‹ Earlier"),
      h("span.clock", seconds(monster, tick)),
      step(1, "Later ›"),
    ),
    h(
      "div.split",
      h(
        "div.stack",
        card(null, map.svg),
        card(null, labelled("Values of", menu("Values of", groups, "self", showFields)), fields),
      ),
      h(
        "div.stack",
        outcome,
        card(
          "The smallest change",
          h(
            "div.toolbar",
            labelled(
              "that leads to",
              menu("Wanted action", names, "", (one) => {
                wanted = one;
              }),
            ),
            h("button", { onclick: () => search() }, "Find it"),
          ),
          found,
        ),
      ),
    ),
  ];
}
