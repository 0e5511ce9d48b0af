import { ask, go, link, place, remember, renderLatest } from "../client.js";
import { badge, card, count, fill, h, labelled, menu, note, problem, refill } from "../dom.js";
import { markFindings, markMistakes, ruleCard } from "../rule-card.js";
import { hasDraft, onOtherTab, RuleDraft } from "../rule-draft.js";
import { rulePreview } from "../rule-preview.js";

const PAUSE_MS = 400; // The check plays the game, so it waits for a pause in the typing.

const redraw = () => place().view === "rules" && dispatchEvent(new Event("hashchange"));
const warning = (...text) => h("p.warning", text);
onOtherTab(redraw);

export async function rules({ contents, monster }) {
  const open = (file) => ask("rules", { monster: monster.path, file });
  const opened = await open(place().file ?? null),
    draft = await RuleDraft.of(monster.path, opened);
  if (place().monster === monster.path && place().file == null) remember({ file: opened.file });

  const chooser = h("span"),
    standing = h("span.toolbar");
  const showFiles = (listed) => refill(chooser, fileMenu(listed, monster, opened));
  const watch = renderLatest(h("div"), async () => {
    const isSame = JSON.stringify(await open(opened.file)) === JSON.stringify(opened);
    if (!isSame && chooser.isConnected) redraw();
  });
  const oncontents = ({ detail }) => {
    showFiles(detail);
    watch();
  };
  showFiles(contents);
  return [
    h("div.toolbar", { oncontents }, chooser, standing),
    notices(opened, draft),
    draft && editor(monster, opened, draft, standing),
  ];
}

function fileMenu(contents, monster, opened) {
  const option = (file) => [
    file,
    (file || `Those of ${monster.path}`) +
      (contents.unreadable_rules.includes(file) ? " (cannot be read)" : "") +
      (file !== opened.file && hasDraft(opened.folder, monster.path, file) ? " (edited)" : ""),
  ];
  const options = ["", ...contents.rules].map(option);
  return labelled(
    "Rules",
    menu("Rules", options, opened.file, (file) => go({ file })),
  );
}

function notices({ unreadable, later, signature }, draft) {
  return [
    unreadable && problem(unreadable),
    unreadable && draft && warning("Your edits are kept, and can be saved as a new version."),
    signature === "changed since it was signed" &&
      warning("Somebody has changed this file since it was signed. Read it before you sign it."),
    later &&
      warning(
        "There is a later version, ",
        h("a", { href: link("rules", { file: later }) }, later),
        ". A version that you save from this one will not have its changes.",
      ),
  ];
}

/** Everything here is drawn from `draft`, and every change goes through `edit`. */
function editor(monster, opened, draft, standing) {
  const { forms, notes } = draft.value;
  const list = h("div.stack"),
    verdict = h("div.stack.verdict"),
    effect = h("div.stack"),
    saving = h("div.stack"),
    trying = h("div.stack");
  const check = renderLatest(verdict, () => checked(monster, forms, list));
  const preview = renderLatest(effect, () => rulePreview(monster, forms));
  const save = renderLatest(saving, async (force) => {
    root.inert = true; // An edit or a second click would come too late for this version.
    const problems = await saved(monster, opened, draft, force).finally(() => {
      root.inert = false;
    });
    return problems && refusal(problems, () => save(true));
  });
  const saveButton = h(
    "button.primary",
    { onclick: () => save(false) },
    monster.signs ? "Sign and save" : "Save",
  );

  function edit(change) {
    const before = JSON.stringify(forms);
    change();
    draft.keep();
    fill(saving);
    showStanding();
    if (JSON.stringify(forms) === before) return;
    fill(effect);
    check();
  }

  function rearrange(change) {
    edit(change);
    drawRules();
  }

  function drawRules() {
    const move = (from, to) =>
      forms[to] && (() => rearrange(() => forms.splice(to, 0, ...forms.splice(from, 1))));
    const cards = forms.map((form, n) =>
      ruleCard(monster, form, {
        set: (field, value) => edit(() => Object.assign(form, { [field]: value })),
        remove: () => rearrange(() => forms.splice(n, 1)),
        up: move(n, n - 1),
        down: move(n, n + 1),
      }),
    );
    fill(list, cards);
  }

  function showStanding() {
    const discard = () => {
      draft.discard();
      redraw();
    };
    fill(
      standing,
      opened.version && note(`Version ${opened.version}`),
      draft.isEdited
        ? [badge("edited", "soft"), h("button", { onclick: discard }, "Discard the changes")]
        : badge(opened.signature),
      !draft.isKept && warning("This browser cannot keep your edits. Save before you leave."),
    );
    fill(trying, !draft.isEdited && opened.command && howToTry(opened));
    const needsSigning = monster.signs && opened.signature !== "signed";
    saveButton.disabled = !(draft.isEdited || needsSigning || opened.later);
  }

  const version = h("input.short", {
    value: draft.value.version ?? opened.following,
    oninput: ({ target }) => edit(() => Object.assign(draft.value, { version: target.value })),
  });
  const add = () => rearrange(() => forms.push(newForm(forms)));
  const root = h(
    "div.split",
    h("div.stack", list, h("div", h("button", { onclick: add }, "Add a rule"))),
    h(
      "div.stack.sticks",
      card(
        "A new version",
        draft.isEdited && notes.length > 0 && warning(notes.join("\n")),
        verdict,
        h("div.toolbar", labelled("Version", version), saveButton),
        !monster.signs && note("To sign it, start the studio with --key."),
        saving,
        trying,
      ),
      card(
        "What it would alter",
        h("div", h("button", { onclick: () => preview() }, "Preview")),
        effect,
      ),
    ),
  );
  drawRules();
  showStanding();
  check();
  return root;
}

function newForm(forms) {
  let number = forms.length + 1;
  while (forms.some((one) => one.id === `rule-${number}`)) number += 1;
  const blank = { when: "always", verb: "never", actions: [], weight: 10, reason: "" };
  return { id: `rule-${number}`, ...blank, comments: [] };
}

/** Marks each card, and returns the verdict. An answer about rules since edited is dropped. */
async function checked(monster, forms, list) {
  const given = { monster: monster.path, forms },
    asked = JSON.stringify(forms);
  const isStale = () => JSON.stringify(forms) !== asked;
  const mark = (draw) => [...list.children].forEach(draw);

  const { mistakes } = await ask("check_rules", given);
  if (isStale()) return null;
  mark((rule, n) => markMistakes(rule, mistakes[n]));
  const wrong = mistakes.filter((one) => Object.keys(one).length).length;
  if (wrong > 0) {
    mark((rule) => markFindings(rule, []));
    return note(`${count(wrong, "rule")} to mend first.`);
  }

  await new Promise((done) => setTimeout(done, PAUSE_MS));
  if (isStale() || !list.isConnected) return null;
  const { findings, unplayed } = await ask("review_rules", given);
  if (isStale()) return null;
  mark((rule, n) =>
    markFindings(
      rule,
      findings.filter((one) => one.rules.includes(n)),
    ),
  );
  const problems = findings.filter((one) => one.isProblem).length;
  return [
    problems > 0
      ? problem(`The check finds ${count(problems, "problem")}. See the marked rules.`)
      : note("The check finds no problem."),
    unplayed && note(`It searched made-up states, but could not play the game. ${unplayed}`),
  ];
}

/** Saves the draft and opens the new file, or returns the problems that stand in the way. */
async function saved(monster, opened, draft, force) {
  const version = (draft.value.version ?? opened.following).trim();
  const given = { monster: monster.path, file: opened.file, draft: draft.value, version, force };
  const { file, problems } = await ask("save_rules", given);
  if (problems) return problems;
  // With no new file, the opened one has changed on disk, and the redrawn view shows how.
  if (file) {
    draft.discard();
    if (place().monster === monster.path && place().file === opened.file) remember({ file });
  }
  redraw();
  return null;
}

const refusal = (problems, signAnyway) => [
  problem(["Nothing was signed.", ...problems].join("\n")),
  h("div", h("button", { onclick: signAnyway }, "Sign it with these problems")),
];

const howToTry = ({ file, command, draft }) => [
  h("p.saved", `These rules are saved as ${file}.`),
  note("To try them, in the studio's folder:"),
  h("pre.command", command),
  h("details", h("summary", "The file"), h("pre", draft.text)),
];
