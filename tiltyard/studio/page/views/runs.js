import { ask, place, remember, repeat, showing } from "../asking.js";
import { lineChart, swatch } from "../charts.js";
import {
  badge,
  card,
  colour,
  empty,
  figure,
  fill,
  h,
  note,
  number,
  problem,
  table,
} from "../dom.js";

const FIRST = [
  "eval/success_rate",
  "eval/mean_return",
  "train/mean_return",
  "train/loss",
  "train/entropy",
  "train/kl",
];
const REFRESH_MS = 1500;

export function runs({ contents }) {
  let listed = contents.runs,
    showsAll = false,
    drawn = "";
  if (!listed.length)
    return empty(
      "No run here yet",
      "Start one into this folder: ",
      h("code", "tiltyard train arena --out FOLDER/arena"),
    );
  const asked = (place().runs ?? "")
    .split("\n")
    .filter((path) => listed.some((one) => one.path === path));
  let chosen = asked.length
    ? asked
    : [(listed.find((one) => one.state === "running") ?? listed[0]).path];
  const list = h("section.card.runs"),
    charts = h("div.stack"),
    details = h("div.stack"),
    panels = new Map();

  function drawList() {
    const toggle =
      (path) =>
      ({ target }) => {
        chosen = target.checked ? [...chosen, path] : chosen.filter((one) => one !== path);
        remember({ runs: chosen.join("\n") });
        refresh();
      };
    const now = JSON.stringify([listed.map((one) => [one.path, one.state]), chosen]);
    if (drawn === now) return;
    drawn = now;
    fill(
      list,
      listed.map(({ path, state, policy }) =>
        h(
          "label",
          h("input", {
            type: "checkbox",
            checked: chosen.includes(path),
            onchange: toggle(path),
            style: { accentColor: colour(chosen.indexOf(path)) },
          }),
          h("span", h("b", path), h("small", policy)),
          badge(state),
        ),
      ),
    );
  }

  const refresh = showing(charts, async () => {
    const paths = chosen,
      looks = await Promise.all(paths.map((path) => ask("run", { path })));
    drawList();
    const shown = paths.map((path, n) => {
      if (!panels.has(path)) panels.set(path, runPanel(path, looks[n].settings));
      return panels.get(path).show(looks[n], n);
    });
    if (
      shown.length !== details.children.length ||
      shown.some((one, n) => one !== details.children[n])
    )
      fill(details, shown);
    const all = [...new Set(looks.flatMap((one) => Object.keys(one.curves)))].filter((name) =>
      name.includes("/"),
    );
    const names = [
      ...FIRST.filter((one) => all.includes(one)),
      ...all.filter((one) => showsAll && !FIRST.includes(one)),
    ];
    const seriesOf = (name) =>
      looks
        .map((one, n) => ({ name: paths[n], place: n, points: one.curves[name] }))
        .filter((one) => one.points);
    return [
      h(
        "div.tiles",
        names.map((name) => lineChart(name, seriesOf(name))),
      ),
      !paths.length && note("Tick a run, or several."),
    ];
  });

  const more = h(
    "label.toolbar",
    h("input", {
      type: "checkbox",
      onchange: ({ target }) => {
        showsAll = target.checked;
        refresh();
      },
    }),
    "Every metric",
  );
  repeat(list, REFRESH_MS, async () => {
    const before = JSON.stringify(listed);
    listed = (await ask("contents")).runs;
    if (
      before !== JSON.stringify(listed) ||
      listed.some((one) => one.state === "running" && chosen.includes(one.path))
    )
      await refresh();
  });
  drawList();
  refresh();
  return h("div.sidebar", h("div.stack", list, more), h("div.stack", charts, details));
}

/** It lasts, so that what is being typed into it does. */
function runPanel(path, settings) {
  const [head, health, actors, answer] = [h("div.stack"), h("div.part"), h("div.part"), h("div")];
  const values = settings.map(() => h("b"));
  const forms = settings.map(({ name, range: [low, high] }, n) => {
    const box = h("input.short", {
      "aria-label": name,
      placeholder: high == null ? `from ${low}` : `${low} to ${high}`,
    });
    async function onsubmit(event) {
      event.preventDefault();
      const told = `${name} ${box.value.trim() ? `will be ${box.value}` : "will follow the recipe"}, from the next updates or a resume.`;
      fill(
        answer,
        await ask("set", { path, name, value: box.value }).then(() => note(told), problem),
      );
    }
    return h("form.setting", { onsubmit }, h("span", name), values[n], box, h("button", "Set"));
  });
  const element = card(
    null,
    head,
    h(
      "div.tiles",
      h("div.stack", health, actors),
      h("div.part", h("h3", "Settings"), forms, answer),
    ),
  );

  function show(run, place) {
    const said = (kind) => (one) => h(kind, h("b", `Update ${one.update}: `), one.message);
    fill(
      head,
      h("div.toolbar", h("h2", swatch(place, path)), badge(run.state), note(run.reason)),
      h(
        "div.figures",
        figure(number(run.steps), "steps"),
        figure(number(run.update), "updates"),
        figure(number(run.seconds / 60), "minutes"),
      ),
    );
    fill(
      health,
      h("h3", "Health"),
      run.warnings.map(said("p.warning")),
      !run.warnings.length && note("No warning."),
      run.events.slice(-2).map(said("p.note")),
    );
    fill(
      actors,
      h("h3", "Actors"),
      table(
        ["Role", "Node", "Process", "State"],
        run.actors.map((one) => [one.role, one.node, one.pid, badge(one.state)]),
      ),
    );
    run.settings.forEach((one, n) => values[n] && fill(values[n], number(one.value)));
    return element;
  }

  return { show };
}
