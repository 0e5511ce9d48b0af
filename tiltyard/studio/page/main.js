import { ask, go, link, place, remember } from "./asking.js";
import { empty, fill, h, labelled, menu, problem } from "./dom.js";
import { heat } from "./views/heat.js";
import { inspector } from "./views/inspector.js";
import { rules } from "./views/rules.js";
import { runs } from "./views/runs.js";
import { teacher } from "./views/teacher.js";
import { telemetry } from "./views/telemetry.js";
import { whatIf } from "./views/what-if.js";

const VIEWS = {
  runs: { title: "Runs", draw: runs },
  inspector: { title: "Inspector", draw: inspector, hasMonster: true },
  "what-if": { title: "What if", draw: whatIf, hasMonster: true },
  teacher: { title: "Teacher", draw: teacher, hasMonster: true },
  heat: { title: "Heat maps", draw: heat, hasMonster: true },
  rules: { title: "Rules", draw: rules, hasMonster: true },
  telemetry: { title: "Telemetry", draw: telemetry },
};
const [nav, chooser, main] = ["nav", "#chooser", "main"].map((one) => document.querySelector(one));
let visits = 0;

async function draw(name, isCurrent) {
  const contents = await ask("contents");
  document.title = `${VIEWS[name].title} · ${contents.name} · Tiltyard`;
  if (!VIEWS[name].hasMonster) return VIEWS[name].draw({ contents });
  if (!contents.monsters.length) {
    return empty(
      "No monster here yet",
      "Train one into this folder: ",
      h("code", "tiltyard train arena"),
    );
  }
  const path = place().monster ?? contents.monsters[0].path;
  const options = contents.monsters.map((one) => [one.path, `${one.path} (${one.kind})`]);
  const choose = (monster) =>
    go({ monster, fight: null, tick: null, file: null, plans: null, writer: null });
  if (!isCurrent()) return null;
  remember({ monster: path });
  fill(chooser, labelled("Monster", menu("Monster", options, path, choose)));
  const monster = await ask("monster", { monster: path });
  const intents = [...new Set(monster.actions.map(([intent]) => intent))];
  return isCurrent() && VIEWS[name].draw({ contents, monster: { ...monster, path, intents } });
}

async function visit() {
  const name = Object.hasOwn(VIEWS, place().view) ? place().view : "runs",
    own = ++visits;
  const point = (view) => (event) => event.target.setAttribute("href", link(view));
  fill(
    nav,
    Object.entries(VIEWS).map(([view, { title }]) =>
      h(
        "a",
        { href: link(view), onclick: point(view), "aria-current": view === name && "page" },
        title,
      ),
    ),
  );
  if (!VIEWS[name].hasMonster) fill(chooser);
  main.setAttribute("aria-busy", "true");
  const drawn = await draw(name, () => own === visits).catch(problem);
  if (own !== visits) return;
  fill(main, drawn).removeAttribute("aria-busy");
  main.dataset.view = name;
}

addEventListener("hashchange", visit);
visit();
