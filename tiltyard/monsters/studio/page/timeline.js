// A fight's intents, tactics and executions along its ticks.
import { colour, fill, h } from "./dom.js";

const LEVELS = { 1: ["Action"], 2: ["Intent", "Execution"], 3: ["Intent", "Tactic", "Execution"] };

export const seconds = (monster, tick) => `${((tick * monster.tickMs) / 1000).toFixed(1)} s`;

function stretches(names) {
  const found = [];
  names.forEach((name, tick) => {
    if (tick && names[tick - 1] === name) found.at(-1).length += 1;
    else found.push({ name, tick, length: 1 });
  });
  return found;
}

export function timeline(monster, onseek) {
  const levels = LEVELS[monster.actions[0].length],
    head = h("i.head"),
    lanes = h("div"),
    labels = h("div.labels");
  let length = 1;

  function seek(event) {
    if (event.type === "pointerdown") event.currentTarget.setPointerCapture(event.pointerId);
    const box = event.currentTarget.getBoundingClientRect();
    if (event.buttons) onseek(Math.floor(((event.clientX - box.left) / box.width) * length));
  }

  function lane(names, tint) {
    return h(
      "div.lane",
      stretches(names)
        .filter((one) => one.name)
        .map(({ name, tick, length: ticks }) => {
          const style = {
            left: `${(100 * tick) / length}%`,
            width: `${(100 * ticks) / length}%`,
            color: tint(tick),
          };
          const short = name.split("/").at(-1);
          return h(
            "span",
            { title: name, style },
            h("b", ticks / length > (short.length + 1) / 95 ? short : ""),
          );
        }),
    );
  }

  function draw(frames) {
    length = frames.length;
    const paths = frames.map((one) => monster.actions[one.action]);
    const byIntent = (tick) => colour(monster.intents.indexOf(paths[tick][0]));
    const rows = levels.map((name, depth) => [
      name,
      paths.map((one) => one.slice(0, depth + 1).join("/")),
      byIntent,
    ]);
    monster.sides.forEach(([name, actions], side) => {
      const given = frames.map((one) => side !== monster.side && actions[one.others[side]]);
      if (given.some(Boolean)) rows.push([name, given, () => "var(--soft)"]);
    });
    const choices = frames.map(
      (one) => one.choice !== one.action && monster.actions[one.choice].join("/"),
    );
    if (choices.some(Boolean)) rows.push(["It would", choices, () => "var(--amber)"]);
    fill(
      labels,
      rows.map(([name]) => h("span", name)),
    );
    fill(
      lanes,
      rows.map(([, names, tint]) => lane(names, tint)),
    );
  }

  const element = h(
    "div.timeline",
    labels,
    h("div.lanes", { onpointerdown: seek, onpointermove: seek }, lanes, head),
  );
  return {
    element,
    draw,
    point: (tick) => {
      head.style.left = `${(100 * (tick + 0.5)) / length}%`;
    },
  };
}
