import { ask, repeat } from "../asking.js";
import { bar, histogram, swatch } from "../charts.js";
import { badge, card, empty, fill, h, note, number, percent, problem, table } from "../dom.js";

const SPREADS = {
  time_to_kill: "Time to kill, in seconds",
  latency_ms: "Latency, in ms",
  drift: "Drift: over 1 is unusual",
};
const REFRESH_MS = 10_000,
  MOST_CHARTED = 6;

export async function telemetry() {
  const element = h("div.stack", draw(await ask("telemetry")));
  repeat(element, REFRESH_MS, async () => void fill(element, draw(await ask("telemetry"))));
  return element;
}

function draw({ bundles, releases, notes }) {
  if (!bundles.length) {
    return [
      empty(
        "No telemetry here yet",
        "A game writes it: ",
        h("code", 'Runtime(bundle, telemetry="FOLDER/telemetry")'),
      ),
      releases.map(release),
    ];
  }
  const rows = bundles.map((one, n) => [
    swatch(n, `${one.species} ${one.id}`),
    number(one.fights),
    percent(one.death_rate),
    percent(one.win_rate),
    number(one.time_to_kill?.median),
    `${number(one.latency_ms?.median)} / ${number(one.latency_ms?.p99)}`,
    Object.entries(one.fallbacks)
      .map(([cause, many]) => `${cause} ${percent(many / one.decisions, 2)}`)
      .join(", ") || "none",
    percent(one.drifted),
  ]);
  return [
    notes.map(problem),
    card(
      "Bundles in players' hands",
      table(
        [
          "Bundle",
          "Fights",
          "Death rate",
          "Wins",
          "Time to kill, s",
          "Latency, ms: median / p99",
          "Fallbacks",
          "Drifted",
        ],
        rows,
      ),
    ),
    h(
      "div.tiles",
      Object.entries(SPREADS).map(([name, title]) =>
        spread(title, bundles.slice(0, MOST_CHARTED), name),
      ),
    ),
    releases.map(release),
  ];
}

function spread(title, bundles, name) {
  const series = bundles
    .map((one, place) => one[name] && { name: one.id, place, ...one[name] })
    .filter(Boolean);
  return series.length > 0 && histogram(title, series);
}

function release({
  name,
  state,
  percent: reach,
  stable,
  candidate,
  arms,
  objectives,
  broken,
  history,
}) {
  const signed = (value) => `${value > 0 ? "+" : ""}${number(value)}`;
  const counts = Object.keys(arms.stable).map((one) => [
    one,
    number(arms.stable[one]),
    number(arms.candidate[one]),
    "",
    "",
    "",
  ]);
  const compared = Object.entries(objectives).map(([objective, one]) => [
    objective,
    number(one.stable),
    number(one.candidate),
    one.interval.map(signed).join(" to "),
    number(one.margin),
    badge(one.verdict),
  ]);
  return card(
    null,
    h(
      "div.toolbar",
      h("h2", `The release of ${name}`),
      badge(state),
      h("span.row.reach", bar(reach / 100, "var(--blue)"), `${reach}% of players`),
    ),
    Object.keys(broken).map((one) => problem(`In the candidate's fights, ${one}.`)),
    stable
      ? table(
          [
            "",
            `Stable ${stable}`,
            `Candidate ${candidate}`,
            "The change lies within",
            "May be worse by",
            "",
          ],
          [...counts, ...compared],
        )
      : note(`${candidate} is its first version, so there is one arm.`),
    history
      .slice(-4)
      .map((one) =>
        note(
          `${one.at.slice(0, 16).replace("T", " ")}: ${one.candidate} to ${one.percent}%. ${one.why}`,
        ),
      ),
  );
}
