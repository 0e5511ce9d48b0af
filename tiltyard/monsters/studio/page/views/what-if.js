import { ask, go, link, remember, renderLatest } from "../client.js";
import * as parts from "../decision.js";
import { card, fill, h, labelled, menu, note, problem } from "../dom.js";
import { field } from "../fields.js";
import { chosenFight, chosenTick } from "../fight-chooser.js";
import { entityName, fightMap, placeOf, shortName } from "../map.js";
import { smallestChange } from "../smallest-change.js";
import { seconds } from "../timeline.js";

// An edit is { feature, id, value }. An entity keeps its id from tick to tick, but not its row.
const MONSTER = -1;
const idAt = (frame, row) => (row < 0 ? MONSTER : frame.ids[row]);
const isIn = (frame, id) => id === MONSTER || frame.ids.includes(id);
const valuesIn = (state, row) => (row < 0 ? state.own : state.entities[row]);
const listed = (names) => [...new Set(names)].join(", ");

export async function whatIf({ monster }) {
  const { layout } = monster,
    named = { monster: monster.path, fight: chosenFight() };
  const { frames, scenery, revision } = await ask("fight", named);
  const map = fightMap(monster, scenery, drag),
    search = smallestChange(monster, findChanges);
  const [steps, chooser, values] = [h("div.toolbar"), h("div"), h("div.fields")],
    outcome = h("section.card.outcome");
  let query = { edits: [] }, // This is the tick and the edits that the user has asked for.
    shown, // This is the last query that was answered, its tick's frame, and the answer.
    group = "self",
    fields = [];

  function request({ tick, edits }) {
    const frame = frames[tick];
    const rows = edits
      .filter(({ id }) => isIn(frame, id))
      .map(({ feature, id, value }) => ({ feature, value, entity: frame.ids.indexOf(id) }));
    return { ...named, revision, tick, edits: rows };
  }

  const nameIn = (frame) => (edit) =>
    edit.entity < 0
      ? edit.feature
      : `${entityName(layout, frame, edit.entity)}: ${shortName(edit.feature)}`;

  function change(asked) {
    query = { ...query, ...asked };
    search.forget();
    return update();
  }

  /** Edits are made in order. One gesture replaces its own earlier steps, and nothing else. */
  function edit(id, pairs) {
    const edits = [...query.edits],
      isRedone = (one) => one?.id === id && pairs.some(([feature]) => feature === one.feature);
    while (isRedone(edits.at(-1))) edits.pop();
    change({ edits: [...edits, ...pairs.map(([feature, value]) => ({ feature, id, value }))] });
  }

  function drag(row, to) {
    const from = row >= 0 && layout.relative ? placeOf(layout, shown.answer.own) : [0, 0];
    const [names, columns] = row < 0 ? [layout.own, layout.at] : [layout.entity, layout.places];
    const rounded = (name, value) => [name, +value.toFixed(Math.max(layout.digits[name] + 1, 0))];
    edit(
      idAt(shown.frame, row),
      columns.map((column, axis) => rounded(names[column], to[axis] - from[axis])),
    );
  }

  async function findChanges(wanted) {
    const start = query,
      frame = frames[start.tick];
    function adopt(found) {
      const added = found.map((one) => ({ ...one, id: idAt(frame, one.entity) }));
      query = { ...start, edits: [...start.edits, ...added] };
      update();
    }
    const found = await ask("smallest_change", { ...request(start), wanted });
    return { ...found, adopt, nameOf: nameIn(frame) };
  }

  function moveTo(tick) {
    const step = (to, text) =>
      h("button", { disabled: !frames[to], onclick: () => stepTo(to) }, text);
    fill(
      steps,
      h("a.button", { href: link("inspector", { tick }) }, "Back to the fight"),
      step(tick - 1, "‹ Earlier"),
      h("span.clock", seconds(monster, tick)),
      step(tick + 1, "Later ›"),
    );
    return change({ tick });
  }

  function stepTo(tick) {
    remember({ tick });
    moveTo(tick);
  }

  function fieldOf(feature, row, column) {
    const { frame } = shown,
      read = () => {
        if (shown.query !== query) return null;
        const value = valuesIn(shown.answer, row)?.[column];
        return {
          value,
          isChanged: value !== valuesIn(frame, row)[column],
          isPretended: shown.answer.pretended.some(
            (one) => one.feature === feature && one.entity === row,
          ),
        };
      };
    const write = (value) => edit(idAt(frame, row), [[feature, value]]);
    return field(layout, feature, nameIn(frame)({ feature, entity: row }), read, write);
  }

  function showFields(chosen) {
    const { frame } = shown,
      row = frame.ids.indexOf(Number(chosen));
    const nearestFirst = [...frame.ids.keys()].sort((a, b) => frame.ranks[a] - frame.ranks[b]);
    const groups = [
      ["self", monster.species],
      ["world", "The world"],
      ...nearestFirst.map((one) => [frame.ids[one], entityName(layout, frame, one)]),
    ];
    group = row >= 0 || chosen === "world" ? chosen : "self";
    fields = (row < 0 ? layout.own : layout.entity).flatMap((name, column) =>
      row >= 0 || name.startsWith(`${group}.`) ? fieldOf(name, row, column) : [],
    );
    fill(chooser, labelled("Values of", menu("Values of", groups, group, showFields)));
    fill(
      values,
      fields.map((one) => one.row),
    );
    fields.forEach((one) => one.refresh());
  }

  const update = renderLatest(outcome, async () => {
    const asked = query,
      answer = await ask("what_if", request(asked));
    const frame = frames[asked.tick],
      isNewTick = frame !== shown?.frame;
    shown = { query: asked, frame, answer };
    map.show({ ...answer, ranks: frame.ranks });
    if (isNewTick) showFields(group);
    else fields.forEach((one) => one.refresh());
    return [decisions(shown), remarks(shown), buttons(shown)];
  });

  function decisions({ query, frame, answer: { before, after } }) {
    const recorded = monster.actions[frame.action].join("/"),
      isOther = after.action !== before.action;
    return [
      parts.part(
        recorded === before.action ? "As it was" : "With no change it would",
        parts.choice(monster, before),
        parts.recorded(monster, frame, before),
      ),
      request(query).edits.length
        ? h(
            "div.after",
            { class: isOther && "other" },
            parts.part(isOther ? "Now it would" : "It would still", parts.choice(monster, after)),
          )
        : note("Drag anybody on the map, or change a value."),
      parts.alternatives(monster, after),
      after.rules.length > 0 && parts.rulesAtWork(after),
    ];
  }

  function remarks({ query, frame, answer: { pretended, obstacle } }) {
    const unused = query.edits.filter(({ id }) => !isIn(frame, id));
    return [
      pretended.length > 0 &&
        h(
          "p.warning.pretending",
          `Only pretended: ${listed(pretended.map(nameIn(frame)))}. `,
          obstacle ? "There is no game to make a change in. " : "The game cannot set that. ",
          "The monster is shown it for this one decision, and its legal actions stay as they were.",
        ),
      unused.length > 0 &&
        note(
          `Your change of ${listed(unused.map((one) => shortName(one.feature)))} is left out, `,
          "since it was made to somebody who is not in this moment.",
        ),
      obstacle && note(`It cannot be played on. ${obstacle}`),
    ];
  }

  function buttons({ answer }) {
    const playOn = () =>
      ask("play_on", request(query)).then(
        ({ fight }) => go({ fight, tick: query.tick }, "inspector"),
        (error) => outcome.append(problem(error)),
      );
    const undo = () => change({ edits: [] });
    return h(
      "div.toolbar",
      h("button.primary", { onclick: playOn, disabled: !!answer.obstacle }, "Play on from here"),
      h("button", { onclick: undo, disabled: !query.edits.length }, "Undo all"),
    );
  }

  await moveTo(chosenTick(frames));
  return [
    steps,
    h(
      "div.split",
      h("div.stack", card(null, map.svg), card(null, chooser, values)),
      h("div.stack", outcome, search.element),
    ),
  ];
}
