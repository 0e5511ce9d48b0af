// What edited rules would alter in the monster's fights.
import { ask, link } from "./client.js";
import { action } from "./decision.js";
import { count, figure, h, note, percent, problem } from "./dom.js";

export async function rulePreview(monster, forms) {
  const ids = forms.map((one) => one.id);
  const found = await ask("preview_rules", { monster: monster.path, forms });
  const idle = ids.filter((_, n) => !found.fired[n]);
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
}
