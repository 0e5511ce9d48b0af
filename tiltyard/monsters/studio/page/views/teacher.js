import { ask, go, link, place } from "../client.js";
import { bar } from "../charts.js";
import * as parts from "../decision.js";
import {
  card,
  count,
  empty,
  figure,
  h,
  labelled,
  menu,
  note,
  percent,
  problem,
  table,
} from "../dom.js";

const parent = (path) => path.replace(/[^/]*$/, "");

/** Only steps that are alike read 1.00. */
const similarity = (value) => (value < 1 ? Math.min(value, 0.99) : 1).toFixed(2);

export async function teacher({ contents, monster }) {
  if (!contents.plans.length) {
    return empty(
      "No planner's fights here",
      "They are the first stage of ",
      h("code", "tiltyard train monster"),
      ".",
    );
  }
  const network = monster?.path ?? null;
  const own = network && (await ask("planner", { monster: network })).plans;
  const plans = place().plans ?? own ?? contents.plans[0],
    number = Number(place().plan ?? 0);
  // The planner's own student comes first: its network, or else a language model.
  const models = contents.language_models.filter((one) => parent(one) === parent(plans));
  const model = (place().writer ?? (plans !== own && models.at(-1))) || null;
  const given = { monster: network, plans, number, language_model: model };
  const found = await ask("teacher", given).catch((error) => ({ error }));
  const choice = (label, ...rest) => labelled(label, menu(label, ...rest));
  const students = [...(network ? [["", network]] : []), ...models];
  const fights = found.plans?.map((one, n) => [n, `${n + 1}: ${one}`]);
  const toolbar = h(
    "div.toolbar",
    choice("Teacher", contents.plans, plans, (one) => go({ plans: one, plan: null, writer: null })),
    students.length > 0 && choice("Student", students, model, (one) => go({ writer: one })),
    found.plans && choice("Fight", fights, number, (plan) => go({ plan })),
  );
  if (!students.length) return [toolbar, empty(`No student of ${plans} here yet`)];
  if (found.error) {
    const first = h("a", { href: link("teacher", { plan: null }) }, "Open the first fight");
    return [toolbar, problem(found.error), number !== 0 && first];
  }

  const { steps, divergence, starts } = found,
    at = (tick) => link("inspector", { fight: `plan/${number}/${plans}`, tick });
  const divergenceLink = divergence && starts && at(divergence.tick ?? starts[divergence.step]);
  const rows = steps.map((one, step) =>
    h(
      "tr",
      { class: step === divergence?.step ? "divergence" : !one.is_alike && "differs" },
      h("td", starts ? h("a", { href: at(starts[step]) }, step + 1) : step + 1),
      h("td", written(monster, one.teacher)),
      h("td", model ? reply(monster, one) : choices(monster, one)),
      h(
        "td",
        h("b", similarity(one.similarity)),
        bar(one.similarity, one.is_alike ? "var(--green)" : "var(--amber)"),
      ),
    ),
  );
  const mean = steps.reduce((sum, one) => sum + one.similarity, 0) / steps.length;
  return [
    toolbar,
    !model &&
      plans !== own &&
      h("p.told", `${monster.path} is not known to have learned from ${plans}.`),
    h(
      "div.figures",
      figure(similarity(mean), "mean similarity"),
      figure(`${steps.filter((one) => one.is_alike).length} of ${steps.length}`, "steps alike"),
      figure(found.outcome, "the planner"),
      found.alone && figure(found.alone, "the student, by itself"),
    ),
    h(
      "div.split",
      h(
        "section.card.steps",
        table(["Step", "The planner", "The student, in the same state", "Similarity"], rows),
      ),
      h(
        "div.sticks",
        divergence
          ? divergenceCard(monster, steps[divergence.step], divergence, divergenceLink)
          : card("They never part", note("Every step of this fight is alike.")),
      ),
    ),
  ];
}

/** Shows a step as the planner or a language model wrote it. */
function written(monster, { action, otherwise, thought }) {
  return [
    action ? parts.action(monster, action) : "It names no action.",
    otherwise && note(`otherwise ${otherwise}`),
    thought && h("q", thought),
  ];
}

function reply(monster, { student, differences }) {
  if ("reply" in student) return ["Its reply has no step.", student.reply && h("q", student.reply)];
  return [
    written(monster, student),
    differences.map((one) =>
      h(
        "p.difference",
        h("code", one.field),
        ` is ${one.student ?? "absent"}, and the planner's is ${one.teacher ?? "absent"}.`,
      ),
    ),
  ];
}

/** A network decides at every tick of a step. */
function choices(monster, step) {
  return step.choices.map(({ student, teacher, ticks }) =>
    h(
      "div",
      parts.action(monster, student),
      student === teacher
        ? note(`for ${count(ticks, "tick")}, as the planner`)
        : h(
            "p.difference",
            `for ${count(ticks, "tick")} in which the planner does `,
            parts.action(monster, teacher),
          ),
    ),
  );
}

function divergenceCard(monster, step, divergence, href) {
  const student = step.choices
    ? [
        parts.action(monster, divergence.student),
        note(
          `At tick ${divergence.tick} the planner's step comes to `,
          parts.action(monster, divergence.teacher),
          `. The student gives that ${percent(divergence.teachers_chance)}, and its own choice ${percent(divergence.confidence)}.`,
        ),
      ]
    : reply(monster, step);
  return card(
    `They first part at step ${divergence.step + 1}, in the ${divergence.level}`,
    parts.part("The planner", written(monster, step.teacher)),
    parts.part("The student", student),
    divergence.features && parts.features(divergence),
    parts.part("What the planner was told", h("pre", divergence.prompt)),
    href && h("div.toolbar", h("a.button", { href }, "Inspect that moment")),
  );
}
