import { ask, go, place, remember, renderLatest } from "../client.js";
import { behaviourForm, newBehaviour } from "../behaviour-form.js";
import { badge, card, empty, figure, fill, h, labelled, menu, note, problem } from "../dom.js";

// Each status has its badge's colour. What needs a look comes first.
const STATUSES = {
  "not understood": "soft",
  understood: "running",
  accepted: "kept",
  corrected: "kept",
  rejected: "hard",
};
const corrections = new Map(); // Open forms, by dossier and sentence, outlast the view.

const command = (species) =>
  h("code", `tiltyard lore dossier ${species} --store LORE --json > dossier.json`);
const warning = (...text) => h("p.warning", text);

export async function lore({ contents }) {
  const dossier = place().dossier ?? contents.dossiers[0];
  if (dossier == null) {
    return empty(
      "No readings of lore here yet",
      "Train a monster from its lore, or save its dossier in this folder: ",
      command("SPECIES"),
    );
  }
  remember({ dossier });
  const body = h("div.stack"),
    chooser = h("span");
  let stamp = null; // This identifies the files that `body` was drawn from.

  function draw(found) {
    stamp = found.stamp;
    fill(body, summary(found), outdated(found, decide), sentences(dossier, found, decide));
  }

  async function decide(sentence, decision, behaviours = []) {
    const found = await ask("decide_lore", { dossier, sentence, decision, behaviours });
    corrections.delete(keyOf(dossier, sentence));
    draw(found);
  }

  async function refresh() {
    try {
      if (!stamp || stamp !== (await ask("lore_stamp", { dossier })).stamp)
        draw(await ask("lore", { dossier }));
    } catch (error) {
      stamp = null;
      fill(body, problem(error));
    }
  }

  function showDossiers({ dossiers }) {
    const choose = (one) => go({ dossier: one });
    const offered = labelled("Dossier", menu("Dossier", dossiers, dossier, choose));
    if (!offered.isEqualNode(chooser.firstChild)) fill(chooser, offered);
  }

  const watch = renderLatest(h("div"), refresh);
  const oncontents = ({ detail }) => {
    showDossiers(detail);
    watch();
  };
  const filters = [["", "All sentences"], ...Object.keys(STATUSES)];
  const filter = menu("Show", filters, place().show, (one) => go({ show: one || null }));
  showDossiers(contents);
  await refresh();
  return [h("div.toolbar", { oncontents }, chooser, labelled("Show", filter)), body];
}

const keyOf = (dossier, sentence) => JSON.stringify([dossier, sentence]);

function summary({ species, rows, file, isASubstitute, model, failure }) {
  const counted = (status) => figure(rows.filter((one) => one.status === status).length, status);
  return card(
    `The lore of the ${species}`,
    h("div.figures", Object.keys(STATUSES).map(counted)),
    file
      ? note(
          model ? `It was read with ${model}.` : "Only its plain forms were read.",
          " Your decisions are kept in ",
          h("code", file),
          ".",
        )
      : warning("An earlier release made this. To decide, make a new one: ", command(species)),
    failure && warning(failure),
    isASubstitute &&
      warning(
        "The studio may not write beside this lore. To use your decisions, give a run ",
        h("code", `lore.readings=${file}`),
      ),
  );
}

/** Returns buttons, each a label and its work, and below them the reason if that fails. */
function buttons(...offered) {
  const outcome = h("div");
  const run = renderLatest(outcome, async (work) => void (await work()));
  // A second click would land on whichever button the first one has put in its place.
  const button = ([label, work, kind = "button"]) =>
    h(kind, { onclick: ({ detail }) => detail < 2 && run(work) }, label);
  return [h("div.toolbar", offered.filter(Boolean).map(button)), outcome];
}

const outdated = (found, decide) =>
  found.outdated.length > 0 &&
  card(
    "Decisions on sentences that are not in the lore",
    found.outdated.map(({ text, status }) =>
      h(
        "div.sentence",
        h("p", text, " ", badge(status, STATUSES[status])),
        h("div.stack", buttons(["Remove", () => decide(text, null)])),
      ),
    ),
  );

function sentences(dossier, found, decide) {
  const { show } = place();
  // A sentence is sorted by its reading and not its status, so that a decision does not move it.
  const rows = found.rows
    .filter((one) => !show || one.status === show)
    .toSorted((a, b) => Boolean(b.why) - Boolean(a.why));
  if (!rows.length) return note(show ? `No sentence is ${show}.` : "It tells of no behaviour.");
  return rows.map((row) => sentence(keyOf(dossier, row.text), row, found, decide));
}

function behaviourLine({ verb, actions, when, inWords }) {
  return h(
    "p",
    h("b", `${verb === "prefer" ? "Prefers" : "Avoids"} ${actions.join(", ")}`),
    when === "always" ? " always" : [" when: ", inWords],
    inWords !== when && [" ", h("code.note", when)],
  );
}

function reading({ status, behaviours, readAs, why, isPending }) {
  const isOverruled = ["corrected", "rejected"].includes(status);
  const lead = readAs.length ? "A part is not understood" : "Not understood";
  return [
    isOverruled && readAs.map((one) => h("s.note", behaviourLine(one))),
    behaviours.map(behaviourLine),
    status === "rejected" && h("p", "It makes no rule."),
    status === "not understood" && note(why ? `${lead}: ${why}.` : "The next run reads it anew."),
    isPending && h("p.told", "This applies from the next run."),
  ];
}

function sentence(key, row, found, decide) {
  const element = h("section.card.sentence");
  const isDecided = !["understood", "not understood"].includes(row.status);

  function correct() {
    const behaviours = structuredClone(row.behaviours);
    corrections.set(key, behaviours.length ? behaviours : [newBehaviour()]);
    draw();
  }

  function cancel() {
    corrections.delete(key);
    draw();
  }

  const choices = () =>
    buttons(
      !isDecided && row.readAs.length > 0 && ["Accept", () => decide(row.text, "accepted")],
      ["Correct", correct],
      !isDecided && ["Reject", () => decide(row.text, "rejected")],
      isDecided && ["Undo", () => decide(row.text, null)],
    );
  const form = (behaviours) =>
    h(
      "div.stack.correction",
      behaviourForm(found.game, found.circumstances, behaviours),
      buttons(
        ["Save", () => decide(row.text, "corrected", behaviours), "button.primary"],
        ["Cancel", cancel],
      ),
    );

  function draw() {
    const correction = found.file && corrections.get(key);
    fill(
      element,
      h(
        "div.part",
        h("p.said", row.text),
        note(badge(row.status, STATUSES[row.status]), " ", row.source),
      ),
      h("div.part", reading(row)),
      correction ? form(correction) : found.file && h("div.stack", choices()),
    );
  }

  draw();
  return element;
}
