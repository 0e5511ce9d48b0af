// The parts of an explanation.
import { link } from "./client.js";
import { bar } from "./charts.js";
import { badge, colour, count, h, note, number, percent } from "./dom.js";

const FALLBACKS = {
  missing: "The game's state could not be read",
  nan: "A feature was no number",
  far: "The state is far from any that it knows",
  invalid: "The network's action was refused",
};
const tintOf = (monster, action) =>
  colour(Math.max(monster?.intents.indexOf(action.split("/")[0]) ?? 0, 0));
export const part = (title, ...body) => h("div.part", h("h3", title), body);

export function action(monster, path) {
  return h(
    "span.action",
    { title: path },
    h("i", { style: { background: tintOf(monster, path) } }),
    path.replaceAll("/", " › "),
  );
}

export function choice(monster, decision) {
  if (decision.fallback) {
    return [
      h("p.chosen", action(monster, decision.action)),
      note(`${FALLBACKS[decision.fallback]}, so the fallback script chose.`),
    ];
  }
  return [
    h(
      "p.chosen",
      action(monster, decision.action),
      h("b.confidence", { title: "Confidence" }, percent(decision.confidence)),
    ),
    h(
      "div.levels",
      decision.levels.map((one) =>
        h(
          "span",
          { title: one.held && "Its clock has not run out" },
          `${one.level} `,
          h("b", one.held ? "held" : percent(one.chance)),
        ),
      ),
    ),
  ];
}

/** Shows the recorded action, if it differs from this monster's decision. */
export function recorded(monster, frame, decision) {
  const path = monster.actions[frame.action].join("/");
  return path !== decision.action && note("In the recording it is ", action(monster, path), ".");
}

export function alternatives(monster, decision) {
  if (decision.fallback) return null;
  return part(
    "Alternatives",
    decision.alternatives.map((one) =>
      h(
        "div.row.alternative",
        { class: one.held && "faint", title: one.held && "Its chance, had the clock run out" },
        action(monster, one.action),
        bar(one.chance, tintOf(monster, one.action)),
        h("b", percent(one.chance)),
      ),
    ),
    decision.alternatives.some((one) => one.held) &&
      note("The faint ones have to wait for its clock."),
    !decision.alternatives.length && note("There was none."),
  );
}

export function features({ features: found, as_if_free: asIfFree, fallback }) {
  if (fallback) return null;
  const most = Math.max(0.05, ...found.map((one) => Math.abs(one.effect)));
  return part(
    asIfFree ? "What would matter, were it not held" : "What mattered most",
    found.map(({ name, value, usual, effect }) =>
      h(
        "div.row.feature",
        { title: "What it adds to the confidence, in points" },
        h("span", name, value != null && h("small", ` ${number(value)}, usually ${number(usual)}`)),
        bar(effect / most, effect > 0 ? "var(--green)" : "var(--red)", true),
        h(
          "b",
          `${effect > 0 ? "+" : "−"}${Math.abs(100 * effect).toFixed(Math.abs(effect) < 0.01 ? 1 : 0)}`,
        ),
      ),
    ),
    found.some((one) => /^entity\d/.test(one.name)) &&
      note("entity1 is figure 1 on the map, and so on, the nearest first."),
    !found.length && note("No feature did: it has no choice, or does the same in usual states."),
  );
}

const masking = (masked) =>
  h(
    "span",
    { title: masked.join("\n") },
    masked.length ? badge(`masks ${masked.length}`, "hard") : badge("nothing to mask"),
  );

export function rulesAtWork(decision) {
  return part(
    "Rules",
    decision.rules.map((one) =>
      h(
        "div.rule",
        h(
          "p",
          h("b", one.id),
          ` ${one.verb} ${one.actions.join(", ")} `,
          one.score == null
            ? masking(one.masked)
            : badge(`scores ${one.score > 0 ? "+" : ""}${one.score}`, "soft"),
          !one.kept && badge("not kept", "failed"),
        ),
        note(one.reason),
      ),
    ),
    !decision.rules.length && note("None applies."),
  );
}

export function difficulty({ level, held_back: heldBack, reacted }) {
  const names = [...new Set(heldBack.map((one) => one.split("/").at(-1)))];
  return part(
    "Difficulty",
    note(
      level === 1 ? "It fights at its best." : `It fights at level ${number(level)}. `,
      names.length > 0 && `It holds back ${names.join(", ")}. `,
      !reacted && "It is slow to react, and goes by what it thought earlier.",
    ),
  );
}

export function examples(monster, { examples: found, note: why }, plans) {
  const isTaught = found.some((one) => one.source === "planner");
  return part(
    "Nearest training examples",
    found.map((one) => {
      const fight = isTaught ? `plan/${one.plan}/${plans}` : `seed/${one.seed}/1`;
      return h(
        "a.example",
        { href: link("inspector", { fight, tick: one.tick }) },
        h(
          "p",
          action(monster, one.action),
          h("small", `${one.outcome} · ${number(one.distance)} away`),
        ),
        one.thought && h("q", one.thought),
      );
    }),
    note(
      why ??
        (isTaught
          ? "From the planner's steps that it was taught."
          : `${count(found.length, "moment")} of its own play, on training's scenarios.`),
    ),
  );
}
