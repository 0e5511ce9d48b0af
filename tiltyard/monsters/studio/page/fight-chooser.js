// The menus that choose a fight: a new one from a seed, or one from a file.
import { ask, go, place } from "./client.js";
import { count, h, labelled, menu, note } from "./dom.js";

export const chosenFight = () => place().fight ?? "seed/1/1";
export const chosenTick = (frames) =>
  Math.min(Math.max(Math.trunc(place().tick) || 0, 0), frames.length - 1);

export async function fightChooser(contents, monster) {
  const [kind, first, ...rest] = chosenFight().split("/"),
    path = rest.join("/");
  const open = (fight, more) => go({ fight, tick: null, ...more });
  const openIn = (file, number, player) =>
    open(`file/${number}/${file}`, { monster: player ?? monster.path });

  async function chooseSource(file) {
    if (!file) return open("seed/1/1");
    const { fights } = await ask("recordings", { file }).catch(() => ({ fights: [] }));
    openIn(file, Math.max(fights.length - 1, 0), fights.at(-1)?.monster);
  }

  const own = { plan: "The planner's", changed: "Played on from a change" }[kind];
  const sources = [...(own ? [["/", own]] : []), ["", "A new fight"], ...contents.recordings];
  const controls = [
    labelled(
      "Fight",
      menu("Fight", sources, kind === "file" ? path : own ? "/" : "", chooseSource),
    ),
  ];
  if (kind === "seed") {
    const onchange = () => seed.validity.valid && open(`seed/${Number(seed.value)}/${level.value}`);
    const seed = h("input.short", {
      type: "number",
      min: 0,
      max: 2 ** 31 - 1,
      value: first,
      required: true,
      onchange,
    });
    const level = h("input", { type: "range", min: 0, max: 1, step: 0.1, value: path, onchange });
    controls.push(
      labelled("Seed", seed),
      labelled(`Level ${path}`, level),
      h("button", { onclick: () => open(`seed/${Number(first) + 1}/${path}`) }, "Another"),
    );
  } else if (kind === "file") {
    const { fights, skipped } = await ask("recordings", { file: path }).catch(() => ({
      fights: [],
    }));
    const options = fights.map(({ outcome, ticks }, n) => [
      n,
      `${n + 1}: ${outcome ? `${outcome}, ${count(ticks, "tick")}` : "not ended"}`,
    ]);
    // A monster that was chosen instead of the one that played stays chosen.
    const player = fights[first]?.monster,
      isPaired = player && player !== monster.path;
    const choose = (n) => openIn(path, n, isPaired ? null : fights[n].monster);
    if (fights.length > 1) controls.push(menu("Which fight", options, first, choose));
    if (isPaired) controls.push(note(`${player} played it, and ${monster.path} is asked about it.`));
    if (skipped) controls.push(note(`${count(skipped, "damaged line")} left out`));
  }
  return h("div.toolbar", controls);
}
