// Which fight is looked at: one that is played now, or one from a file.
import { ask, go, place } from "./asking.js";
import { count, h, labelled, menu, note } from "./dom.js";

export const chosenFight = () => place().fight ?? "seed/1/1";

export async function fightChooser(contents) {
  const [kind, first, ...rest] = chosenFight().split("/"),
    path = rest.join("/");
  const open = (fight, more) => go({ fight, tick: null, ...more });
  const openIn = (file, fights, number) =>
    open(`file/${number}/${file}`, { monster: fights[number]?.monster ?? place().monster });

  async function chooseSource(file) {
    if (!file) return open("seed/1/1");
    const { fights } = await ask("recordings", { file }).catch(() => ({ fights: [] }));
    openIn(file, fights, Math.max(fights.length - 1, 0));
  }

  const own = { plan: "The planner's", kept: "Played on from a change" }[kind];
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
    const options = fights.map((one, n) => [
      n,
      `${n + 1}: ${one.outcome ?? "live"}, ${count(one.ticks, "tick")}`,
    ]);
    if (fights.length > 1)
      controls.push(menu("Which fight", options, first, (n) => openIn(path, fights, Number(n))));
    if (skipped) controls.push(note(`${count(skipped, "damaged line")} left out`));
  }
  return controls;
}
