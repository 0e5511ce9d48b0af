import { ask, go, place } from "../client.js";
import { swatch } from "../charts.js";
import {
  card,
  colour,
  count,
  h,
  labelled,
  menu,
  note,
  number,
  percent,
  problem,
  table,
} from "../dom.js";
import { emptyMap } from "../map.js";

const MAPS = {
  position: ["Position", 0, "decisions"],
  damage: ["Damage taken", 2, "lost"],
  deaths: ["Deaths and defeats", 1, "fights"],
};
const sum = (values) => values.reduce((total, one) => total + one, 0);

export async function heat({ monster }) {
  const source = place().source === "recorded" ? "recorded" : "simulated";
  const sources = [
    ["simulated", "Simulated fights"],
    ["recorded", "Recorded fights"],
  ];
  const toolbar = h(
    "div.toolbar",
    labelled(
      "From",
      menu("From", sources, source, (one) => go({ source: one })),
    ),
  );
  const found = await ask("heat", { monster: monster.path, source }).catch((error) => ({ error }));
  if (found.error) return [toolbar, problem(found.error)];
  if (!found.fights)
    return [toolbar, problem("No fight of it is recorded here."), recordings(found.files)];
  toolbar.append(note(`${count(found.fights, "fight")}, ${count(found.decisions, "decision")}`));
  return [
    toolbar,
    found.maps
      ? h(
          "div.tiles",
          Object.entries(MAPS).map(([name, how]) => heatMap(monster, found.maps[name], ...how)),
        )
      : note("This game does not say where the monster is: see `map` in its declaration."),
    intents(monster, found.intents),
    recordings(found.files),
  ];
}

function recordings(files) {
  const rows = files.map(({ file, fights, why }) => [
    file,
    fights || "–",
    why ? `No. ${why}` : "Yes",
  ]);
  return rows.length > 0 && card("Recordings", table(["File", "Fights", "Counted"], rows));
}

function heatMap(monster, grid, title, tint, unit) {
  const { svg, width, height } = emptyMap(monster.layout, [], title),
    most = Math.max(...grid.flat());
  const [wide, tall] = [width / grid.length, height / grid[0].length];
  svg.prepend(
    ...grid.flatMap((column, x) =>
      column
        .map(
          (value, y) =>
            value > 0 &&
            h(
              "rect.cell",
              {
                x: x * wide,
                y: height - (y + 1) * tall,
                width: wide,
                height: tall,
                style: { fill: colour(tint), opacity: 0.08 + 0.92 * Math.sqrt(value / most) },
              },
              h("title", `${number(value)} ${unit}`),
            ),
        )
        .filter(Boolean),
    ),
  );
  return card(
    title,
    svg,
    note(
      most ? `The brightest has ${percent(most / sum(grid.flat()))} of all.` : "There was none.",
    ),
  );
}

function intents(monster, { counts, distances, healths }) {
  const edge = ([low, high], cells, n) => number(low + ((high - low) * n) / cells);
  const [across, up] = [counts.length, counts[0].length];

  function cell(taken) {
    const total = sum(taken),
      order = taken
        .map((_, n) => n)
        .filter((n) => taken[n])
        .sort((a, b) => taken[b] - taken[a]);
    if (!total) return h("td");
    const title = [
      count(total, "decision"),
      ...order.map((n) => `${monster.intents[n]} ${percent(taken[n] / total)}`),
    ].join("\n");
    return h(
      "td",
      { title, class: total < 10 && "faint", style: { color: colour(order[0]) } },
      h("b", monster.intents[order[0]]),
      h("small", percent(taken[order[0]] / total)),
      h(
        "span.shares",
        order.map((n) => h("i", { style: { flexGrow: taken[n], background: colour(n) } })),
      ),
    );
  }

  const rows = counts[0].map((_, y) =>
    h(
      "tr",
      h("th", `${edge(healths, up, y)}–${edge(healths, up, y + 1)}`),
      counts.map((column) => cell(column[y])),
    ),
  );
  const foot = counts.map((_, x) =>
    h(
      "th",
      x < across - 1
        ? `${edge(distances, across, x)}–${edge(distances, across, x + 1)}`
        : `over ${edge(distances, across, x)}`,
    ),
  );
  return card(
    "Intent by health and distance",
    note(
      `Up: ${monster.layout.own[monster.layout.health] ?? "health"}. Across: the distance to the nearest foe.`,
    ),
    h("div.scrolls", h("table.intents", rows.reverse(), h("tr", h("th"), foot))),
    h(
      "div.toolbar",
      monster.intents.map((name, n) => swatch(n, name)),
    ),
  );
}
