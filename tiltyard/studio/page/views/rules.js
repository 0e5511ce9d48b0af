import { ask, go, link, place, showing } from "../asking.js";
import { action } from "../decision.js";
import {
  badge,
  card,
  count,
  figure,
  fill,
  h,
  labelled,
  menu,
  note,
  percent,
  problem,
} from "../dom.js";
import { ruleCard } from "../rule-card.js";

const drafts = new Map(); // so that a look at another view loses nothing
const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

export async function rules({ contents, monster }) {
  const given = { monster: monster.path, file: place().file ?? null };
  const files = [["", `Those of ${monster.path}`], ...contents.rules];
  const toolbar = h(
    "div.toolbar",
    labelled(
      "Rules",
      menu("Rules", files, given.file, (file) => go({ file: file || null })),
    ),
  );
  const opened = await ask("rules", given).catch((error) => ({ error }));
  if (opened.error) return [toolbar, problem(opened.error)];
  const key = JSON.stringify([given, opened.sha256]),
    forms = drafts.get(key) ?? opened.rules,
    standing = h("span.toolbar");
  const list = h("div.stack"),
    effect = h("div.stack"),
    saved = h("div.stack"),
    verdict = h("div");
  const version = h("input.short", { value: opened.following });

  const check = showing(verdict, async () => {
    const { mistakes } = await ask("check_rules", { monster: monster.path, forms });
    [...list.children].forEach((rule, n) =>
      rule.querySelectorAll("[data-field]").forEach((slot) => {
        const mistake = mistakes[n]?.[slot.dataset.field];
        fill(slot, mistake && problem(mistake));
      }),
    );
    const wrong = mistakes.filter((one) => Object.keys(one).length).length;
    return wrong > 0 && note(`${count(wrong, "rule")} to mend first.`);
  });

  function changed(isRedrawn) {
    drafts.set(key, forms);
    showStanding();
    effect.classList.add("faint");
    if (isRedrawn) draw();
    check();
  }

  const draw = () =>
    fill(
      list,
      forms.map((form, n) =>
        ruleCard(monster, form, changed, () => {
          forms.splice(n, 1);
          changed(true);
        }),
      ),
    );

  function showStanding() {
    const discard = () => {
      drafts.delete(key);
      dispatchEvent(new Event("hashchange"));
    };
    fill(
      standing,
      drafts.has(key)
        ? [badge("edited", "soft"), h("button", { onclick: discard }, "Discard the changes")]
        : badge(opened.signer ? "signed" : "unsigned"),
    );
  }

  function add() {
    forms.push({
      id: `rule-${forms.length + 1}`,
      when: "always",
      verb: "never",
      actions: [],
      weight: 10,
      reason: "",
    });
    changed(true);
  }

  const preview = showing(effect, async () => {
    effect.classList.remove("faint");
    const found = await ask("preview_rules", { ...given, forms });
    const idle = forms.filter((_, n) => !found.fired[n]).map((one) => one.id);
    return [
      h(
        "div.figures",
        figure(found.altered.toLocaleString("en"), "would change"),
        figure(
          percent(found.altered / found.decisions, 1),
          `of ${count(found.decisions, "decision")} in ${count(found.fights, "fight")}`,
        ),
      ),
      found.cornered > 0 &&
        problem(`In ${count(found.cornered, "decision")} the hard rules leave no action.`),
      idle.length > 0 && note(`These never applied: ${idle.join(", ")}.`),
      h(
        "div.changes",
        found.changes.map((one) =>
          h(
            "a.altered",
            { href: link("inspector", { fight: one.fight, tick: one.tick }) },
            h("b", `${one.count.toLocaleString("en")}×`),
            h("span", h("s", action(monster, one.before)), action(monster, one.after)),
          ),
        ),
      ),
    ];
  });

  const save = showing(saved, async () => {
    const found = await ask("save_rules", {
      ...given,
      forms,
      version: version.value.trim(),
      sha256: opened.sha256,
    });
    const isBundle = contents.monsters.some(
      (one) => one.path === monster.path && one.kind === "bundle",
    );
    const command = isBundle
      ? `bundle update ${quoted(monster.path)} --rules ${found.file}`
      : `eval ${quoted(monster.path)} rules.file=${found.file}`;
    drafts.delete(key);
    fill(standing, badge(`saved as ${version.value.trim()}`, "kept"));
    return [
      h(
        "p.saved",
        "Saved as ",
        h("a", { href: link("rules", { file: found.file }) }, found.file),
        " ",
        badge(found.signer ? "signed" : "unsigned"),
      ),
      note("To try it, in the studio's folder:"),
      h("pre", `tiltyard ${command}`),
      h("details", h("summary", "The file"), h("pre", found.text)),
    ];
  });

  draw();
  check();
  showStanding();
  toolbar.append(note(`Version ${opened.version}`), standing);
  return [
    toolbar,
    h(
      "div.split",
      h("div.stack", list, h("div", h("button", { onclick: add }, "Add a rule"))),
      h(
        "div.stack.sticks",
        card(
          "What it would alter",
          h("div.toolbar", h("button", { onclick: () => preview() }, "Preview"), verdict),
          effect,
        ),
        card(
          "A new version",
          h(
            "div.toolbar",
            labelled("Version", version),
            h(
              "button.primary",
              { onclick: () => save() },
              monster.signs ? "Sign and save" : "Save",
            ),
          ),
          !monster.signs && note("To sign it, start the studio with --key."),
          saved,
        ),
      ),
    ),
  ];
}
