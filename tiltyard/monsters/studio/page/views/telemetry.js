import { ask, go, place, remember, repeat } from "../client.js";
import { bar, histogram, swatch } from "../charts.js";
import {
  badge,
  card,
  count,
  empty,
  fill,
  h,
  labelled,
  menu,
  note,
  number,
  percent,
  problem,
  significant,
  table,
} from "../dom.js";

const SPREADS = {
  time_to_kill: "Time to kill, in seconds",
  latency_ms: "Latency, in ms",
  drift: "Drift: over 1 is unusual",
};
const COLUMNS = [
  ...["Bundle", "Fights", "Players", "Death rate", "Wins", "Time to kill, s"],
  ...["Latency, ms: median / p99", "Fallbacks", "Drifted"],
];
const COUNTS = {
  fights: "Fights",
  players: "Players",
  unnamed: "Fights that name no player",
  deaths: "Deaths",
  drifted: "Drifted fights",
};
const share = (value) => percent(value, 1);
const OBJECTIVES = {
  wins: { label: "Wins", format: share },
  level: { label: "Level", format: number },
  fallbacks: { label: "Fallbacks", format: share },
  violations: { label: "Violations", format: share },
  rating: { label: "Rating", format: number },
  latency_ms: { label: "Latency, ms: mean", format: number },
};
const REFRESH_MS = 10_000;

export async function telemetry() {
  const read = () => ask("telemetry", { folder: place().telemetry });
  let shown = await read();
  const element = h("div.stack", draw(shown));
  repeat(element, REFRESH_MS, async () => {
    const found = await read();
    if (JSON.stringify(found) !== JSON.stringify(shown)) fill(element, draw((shown = found)));
  });
  return element;
}

function draw({ folder, path, folders, files, bundles, plots, releases, notes }) {
  if (folder == null) {
    const call = 'Runtime(bundle, trusted_key=KEY, telemetry="FOLDER/telemetry")';
    return [
      notes.map(problem),
      empty("No telemetry here yet", "A game writes it: ", h("code", call)),
      releases.map(release),
    ];
  }
  // The address keeps the folder, though another may get newer files.
  if (place().view === "telemetry" && place().telemetry == null) remember({ telemetry: folder });
  const options = folders.map((one) => [one, one === "." ? "The studio's whole folder" : one]);
  const choice = menu("Telemetry folder", options, folder, (telemetry) => go({ telemetry }));
  return [
    h(
      "div.toolbar",
      labelled("Telemetry folder", choice),
      note(`${count(files, "file")} in ${path} and below it.`),
    ),
    notes.map(problem),
    bundles.length ? allFights(bundles, plots) : empty("No fight could be read from this folder"),
    releases.map(release),
  ];
}

function allFights(bundles, plots) {
  const rows = bundles.map((one, n) => [
    swatch(n, `${one.species} ${one.id}`),
    number(one.fights),
    number(one.players),
    percent(one.death_rate, 1),
    percent(one.win_rate, 1),
    number(one.time_to_kill?.median),
    `${number(one.latency_ms?.median)} / ${number(one.latency_ms?.p99)}`,
    Object.entries(one.fallbacks)
      .map(([cause, share]) => `${cause} ${significant(100 * share, 3)}%`)
      .join(", ") || "none",
    percent(one.drifted, 1),
  ]);
  return [
    card(
      "Bundles in players' hands",
      table(COLUMNS, rows),
      note(
        "These are all of the folder's fights. In every share each player counts once, " +
          "however often they play. Fights that name no player count only where all are such. " +
          "Times and charts are of single fights.",
      ),
    ),
    h(
      "div.tiles",
      Object.keys(SPREADS).map((name) => plots[name] && spread(name, plots[name], bundles)),
    ),
  ];
}

function spread(name, plot, bundles) {
  const series = plot.places.map((place) => ({
    name: bundles[place].id,
    place,
    ...bundles[place][name],
  }));
  return histogram(SPREADS[name], plot, series);
}

function release(one) {
  return card(
    null,
    h(
      "div.toolbar",
      h("h2", `The release of ${one.name}`),
      badge(one.state),
      h("span.row.reach", bar(one.percent / 100, "var(--blue)"), `${one.percent}% of players`),
    ),
    one.problems.map(problem),
    one.stable ? arms(one) : note(`${one.candidate} is its first version, so there is one arm.`),
    one.reports.map(({ sentence, verdict, lines }) =>
      h(
        "div",
        verdict === "kept" ? h("p", sentence) : problem(sentence),
        lines.map((line) => note(line)),
      ),
    ),
    one.history
      .slice(-4)
      .map(({ at, candidate, percent: reach, why }) =>
        note(`${at.slice(0, 16).replace("T", " ")}: ${candidate} to ${reach}%. ${why}`),
      ),
    one.command && note("The same on the command line: ", h("code", one.command)),
  );
}

function arms({ stable, candidate, arms: counted, objectives }) {
  const counts = Object.entries(COUNTS).map(([name, label]) => [
    label,
    number(counted.stable[name]),
    number(counted.candidate[name]),
    "",
    "",
    "",
  ]);
  const compared = Object.entries(objectives).map(([name, one]) => {
    const { label, format } = OBJECTIVES[name];
    const signed = (value) => `${value > 0 ? "+" : ""}${format(value)}`;
    return [
      label,
      format(one.stable),
      format(one.candidate),
      one.interval.map(signed).join(" to "),
      format(one.margin),
      badge(one.verdict),
    ];
  });
  const headers = [`Stable ${stable}`, `Candidate ${candidate}`, "The change lies within"];
  return table(["At this step", ...headers, "May be worse by", ""], [...counts, ...compared]);
}
