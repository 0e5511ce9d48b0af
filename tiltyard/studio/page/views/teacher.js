import { ask, go, link, place } from "../asking.js";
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

export async function teacher({ contents, monster }) {
  if (!contents.plans.length) {
    return empty(
      "No planner's fights here",
      "They are the first stage of ",
      h("code", "tiltyard train monster"),
      ".",
    );
  }
  const plans =
    place().plans ??
    contents.plans.find((one) => parent(one) === parent(monster.path)) ??
    contents.plans[0];
  const writers = contents.writers.filter((one) => parent(one) === parent(plans));
  const number = Number(place().plan) || 0,
    writer = writers.find((one) => one === place().writer) ?? null;
  const toolbar = h(
    "div.toolbar",
    labelled(
      "Teacher",
      menu("Teacher", contents.plans, plans, (one) => go({ plans: one, plan: null })),
    ),
    labelled(
      "Student",
      menu("Student", [["", monster.path], ...writers], writer, (one) =>
        go({ writer: one || null }),
      ),
    ),
  );
  const found = await ask("teacher", { monster: monster.path, plans, number, writer }).catch(
    (error) => ({ error }),
  );
  if (found.error) return [toolbar, problem(found.error)];
  toolbar.append(
    labelled(
      "Fight",
      menu(
        "Fight",
        found.plans.map((one, n) => [n, one]),
        number,
        (plan) => go({ plan }),
      ),
    ),
  );

  const { steps, parting, outcomes } = found,
    at = (tick) => link("inspector", { fight: `plan/${number}/${plans}`, tick });
  const rows = steps.map((one, step) =>
    h(
      "tr",
      { class: step === parting?.step ? "parting" : one.teacher !== one.student && "differs" },
      h("td", h("a", { href: at(one.tick) }, step + 1)),
      h("td", parts.action(monster, one.teacher), h("q", one.thought)),
      h(
        "td",
        parts.action(monster, one.student),
        one.reply && h("q", one.reply),
        one.differing > 0 && note(`It differs in ${one.differing} of ${count(one.ticks, "tick")}.`),
      ),
      h(
        "td",
        h(
          "div.row.similarity",
          bar(one.similarity, one.teacher === one.student ? "var(--green)" : "var(--amber)"),
          h("b", one.similarity.toFixed(2)),
        ),
      ),
    ),
  );
  const mean = steps.reduce((sum, one) => sum + one.similarity, 0) / steps.length;
  return [
    toolbar,
    h(
      "div.figures",
      figure(mean.toFixed(2), "mean similarity"),
      figure(
        `${steps.filter((one) => one.teacher === one.student).length} of ${steps.length}`,
        "steps alike",
      ),
      figure(outcomes.teacher, "the planner"),
      outcomes.student && figure(outcomes.student, "the student, by itself"),
    ),
    h(
      "div.split",
      h(
        "section.card.steps",
        table(["Step", "The planner", "The student, in the same state", "Similarity"], rows),
      ),
      h(
        "div.sticks",
        parting
          ? whereTheyPart(monster, steps[parting.step], parting, at)
          : card("They never part", note(`All ${count(steps.length, "step")} are alike.`)),
      ),
    ),
  ];
}

function whereTheyPart(monster, step, parting, at) {
  return card(
    `They first part at step ${parting.step + 1}, in the ${parting.level}`,
    parts.part("The planner", parts.action(monster, step.teacher), h("q", step.thought)),
    parts.part(
      "The student",
      parts.action(monster, step.student),
      parting.fields
        ? note(`These fields differ: ${parting.fields.join(", ")}.`)
        : note(
            `It is ${percent(parting.confidence)} sure, and gives the planner's action ${percent(parting.teachers_chance)}.`,
          ),
    ),
    parting.features && parts.features(parting),
    parts.part("What the planner was told", h("pre", parting.prompt)),
    h("div.toolbar", h("a.button", { href: at(step.tick) }, "Inspect that moment")),
  );
}
