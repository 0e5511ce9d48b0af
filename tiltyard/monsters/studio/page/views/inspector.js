import { ask, go, link, place, remember, repeat, renderLatest } from "../client.js";
import * as parts from "../decision.js";
import { badge, card, fill, h, menu, problem, refill } from "../dom.js";
import { chosenFight, chosenTick, fightChooser } from "../fight-chooser.js";
import { fightMap } from "../map.js";
import { seconds, timeline } from "../timeline.js";

const TRAIL = 25,
  FOLLOW_MS = 300,
  QUIET_MS = 30_000;

export async function inspector({ contents, monster }) {
  const named = { monster: monster.path, fight: chosenFight() };
  const chooser = h("div", await fightChooser(contents, monster));
  const oncontents = renderLatest(h("div"), async ({ detail }) =>
    refill(chooser, await fightChooser(detail, monster)),
  );
  const toolbar = h("div.toolbar", { oncontents }, chooser);
  const fight = await ask("fight", named).catch((error) => ({ error }));
  if (fight.error) return [toolbar, problem(fight.error)];

  const { frames, revision } = fight,
    given = { ...named, revision },
    map = fightMap(monster, fight.scenery),
    line = timeline(monster, scrub);
  const why = h("section.card.why"),
    clock = h("span.clock"),
    state = h("span");
  const slider = h("input.grows", {
    type: "range",
    min: 0,
    "aria-label": "Tick",
    oninput: () => scrub(Number(slider.value)),
  });
  const button = h("button.primary.play", { onclick: () => play(!timer) }, "Play");
  let tick = 0,
    timer = null,
    speed = 1,
    quiet = 0,
    isFollowing = !fight.outcome && place().tick == null;

  const explain = renderLatest(why, async (at) => {
    const { explanation, state: moment, plans } = await ask("explain", { ...given, tick: at });
    return [
      parts.choice(monster, explanation),
      parts.recorded(monster, frames[at], explanation),
      frames[at].held > 0 && chosenAt(at, explanation.levels[frames[at].held - 1]),
      parts.alternatives(monster, explanation),
      parts.features(explanation),
      parts.rulesAtWork(explanation),
      parts.difficulty(explanation.difficulty),
      parts.examples(monster, explanation, plans),
      h(
        "div.toolbar",
        h("a.button", { href: link("what-if", { tick: at }) }, "What if…"),
        h("button", { onclick: () => download(moment) }, "Save this state"),
      ),
    ];
  });

  function chosenAt(at, level) {
    const then = frames.findLastIndex((one, n) => n < at && one.held < frames[at].held);
    return (
      level &&
      h(
        "p",
        h(
          "button.quiet.back",
          { onclick: () => scrub(then) },
          `It chose ${level.name} at ${seconds(monster, then)}. See why`,
        ),
      )
    );
  }

  function show(at) {
    tick = Math.min(Math.max(at, 0), frames.length - 1);
    map.show(frames[tick], frames.slice(Math.max(tick - TRAIL, 0), tick + 1));
    line.point(tick);
    slider.value = tick;
    fill(clock, seconds(monster, tick));
    explain(tick);
  }

  function play(isOn) {
    clearInterval(timer);
    isFollowing = false;
    if (isOn && fight.outcome && tick === frames.length - 1) show(0);
    const advance = () => {
      if (!button.isConnected) clearInterval(timer);
      else if (tick < frames.length - 1) show(tick + 1);
      else if (fight.outcome) play(false);
    };
    timer = isOn ? setInterval(advance, monster.tickMs / speed) : null;
    fill(button, isOn ? "Pause" : "Play");
    if (!isOn) remember({ tick });
  }

  function scrub(at) {
    show(at);
    play(false);
  }

  function redraw() {
    slider.max = frames.length - 1;
    line.draw(frames);
    const follow = () => {
      play(false);
      isFollowing = true;
      show(Infinity);
    };
    fill(
      state,
      fight.outcome ? badge(fight.outcome) : h("button.live", { onclick: follow }, "● Live"),
    );
  }

  const saving = h("span");
  const save = renderLatest(saving, async () => {
    const { file } = await ask("save_fight", given);
    if (saving.isConnected) go({ fight: `file/0/${file}`, tick });
  });

  function onkeydown(event) {
    if (!button.isConnected) return removeEventListener("keydown", onkeydown);
    if (event.target.matches("input, select") || event.altKey || event.metaKey || event.ctrlKey)
      return;
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) scrub(tick + step * (event.shiftKey ? 10 : 1));
    else if (event.key === " " && !event.target.matches("button")) play(!timer);
    else return;
    event.preventDefault();
  }

  addEventListener("keydown", onkeydown);
  redraw();
  show(isFollowing ? Infinity : chosenTick(frames));
  if (!given.fight.startsWith("file/"))
    toolbar.append(h("button", { onclick: () => save() }, "Save this fight"), saving);
  if (!fight.outcome) {
    repeat(button, FOLLOW_MS, async () => {
      const more = await ask("fight", { ...given, first: frames.length });
      quiet = more.frames.length ? 0 : quiet + FOLLOW_MS;
      if (quiet > QUIET_MS) fill(state, badge("unfinished"));
      if (!more.frames.length && !more.outcome) return false;
      more.frames.forEach((one) => frames.push(one));
      fight.outcome = more.outcome;
      redraw();
      if (isFollowing) show(Infinity);
      else line.point(tick);
      return Boolean(more.outcome);
    });
  }
  const speeds = [0.25, 0.5, 1, 2, 4].map((one) => [one, `${one}×`]);
  const controls = h(
    "div.toolbar",
    button,
    slider,
    clock,
    menu("Speed", speeds, 1, (one) => {
      speed = one;
      play(Boolean(timer));
    }),
    state,
  );
  return [
    toolbar,
    fight.note && h("p.told", fight.note),
    h("div.split", card(null, map.svg, controls, line.element), why),
  ];
}

function download(moment) {
  const href = URL.createObjectURL(
    new Blob([JSON.stringify(moment, null, 1)], { type: "application/json" }),
  );
  h("a", { href, download: "state.json" }).click();
  URL.revokeObjectURL(href);
}
