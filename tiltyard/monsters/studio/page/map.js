// Draws one tick of a fight from above. The layout says which features are positions.
import { colour, fill, h, number } from "./dom.js";

const SIZE = 600;

export const shortName = (feature) => feature.replace(/^\w+\./, "");
export const placeOf = (layout, own) => [own[layout.at[0]] ?? 0, own[layout.at[1]] ?? 0];
const isFoe = (layout, entity) => layout.foe == null || entity[layout.foe] > 0;

/** As in explanations and rules, the nearest is 1. One that only a change revealed comes last. */
const numberOf = ({ ranks }, row) => ranks[row] ?? row + 1;

export function entityName(layout, state, row) {
  const entity = state.entities[row],
    kind = layout.kinds.find((column) => entity[column] > 0);
  const side = isFoe(layout, entity) ? "foe" : "ally";
  return `${kind == null ? side : shortName(layout.entity[kind])} ${numberOf(state, row)}`;
}

/** Returns an empty map, and the conversions between the game's units and the page's. */
export function emptyMap(layout, scenery = [], label = "Map") {
  const [[west, east], depths] = layout.bounds,
    reach = (east - west) / 7;
  const [south, north] = depths ?? [-reach, reach],
    scale = SIZE / (east - west);
  const margin = depths ? 0 : 24,
    height = (north - south) * scale;
  const toPage = ([x, y]) => [(x - west) * scale, (north - y) * scale];
  const svg = h("svg.map", {
    viewBox: `${-margin} 0 ${SIZE + 2 * margin} ${height}`,
    "aria-label": label,
  });
  const things = [
    ...layout.landmarks.map((one) => ["landmark", ...one]),
    ...scenery.map((one) => ["scenery", ...one]),
  ];
  const marks = things.map(([kind, name, x, y, radius]) => {
    const [cx, cy] = toPage([x, y]),
      r = radius * scale;
    return h(
      "g",
      { class: kind },
      h("circle", { cx, cy, r }, h("title", name)),
      kind === "landmark" && h("text", { x: cx, y: cy - r - (depths ? 6 : 30) }, name),
    );
  });
  const shaft = depths
    ? null
    : h("line.shaft", { x1: 0, x2: SIZE, y1: height / 2, y2: height / 2 });

  function toGame(event) {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(
      svg.getScreenCTM().inverse(),
    );
    const within = (value, low, high) => Math.min(Math.max(value, low), high);
    return [
      within(at.x / scale + west, west, east),
      depths ? within(north - at.y / scale, south, north) : 0,
    ];
  }

  return { svg: fill(svg, shaft, marks), toPage, toGame, width: SIZE, height };
}

/** With `onmove`, figures can be dragged. It is given an entity's row, or -1, and a position. */
export function fightMap(monster, scenery, onmove) {
  const { layout } = monster,
    { svg, toPage, toGame } = emptyMap(layout, scenery),
    layer = h("g");
  let held = null;
  svg.append(layer);
  if (onmove) {
    svg.addEventListener("pointermove", (event) => held != null && onmove(held, toGame(event)));
    svg.addEventListener("lostpointercapture", () => {
      held = null;
    });
  }

  function figure(entity, place, { name, text, tint, radius, health, label, isFixed }) {
    const canMove = onmove && !isFixed,
      ring = radius + 5;
    const onpointerdown = (event) => {
      if (canMove) {
        held = entity;
        svg.setPointerCapture(event.pointerId);
      }
    };
    const [x, y] = toPage(place),
      drawn = { transform: `translate(${x} ${y})`, style: { color: tint } };
    return h(
      "g.unit",
      { ...drawn, class: canMove && "movable", "data-entity": entity, onpointerdown },
      h("title", health == null ? name : `${name}, at ${number(100 * health)}%`),
      h("circle.body", { r: radius }),
      health != null && [
        h("circle.track", { r: ring }),
        h("circle.health", { r: ring, pathLength: 1, "stroke-dasharray": `${health} 1` }),
      ],
      h("text.number", { y: 4 }, text),
      label && h("text.name", { y: y > SIZE - 45 ? -ring - 7 : ring + 15 }, label),
    );
  }

  function share(names, values, column) {
    if (values[column] == null) return null;
    const [low, high] = layout.ranges[names[column]];
    return Math.min(Math.max((values[column] - low) / (high - low), 0), 1);
  }

  function show(state, trail = []) {
    const { own, entities, ranks } = state;
    const here = placeOf(layout, own),
      from = layout.relative ? here : [0, 0];
    const others = entities.map((entity, row) => {
      if (!entity) return null;
      const kind = layout.kinds.findIndex((column) => entity[column] > 0),
        isAlly = !isFoe(layout, entity);
      return figure(
        row,
        from.map((start, axis) => start + (entity[layout.places[axis]] ?? 0)),
        {
          name: entityName(layout, state, row),
          text: numberOf(state, row),
          isFixed: row >= ranks.length,
          radius: isAlly ? 8 : 12,
          tint: isAlly ? "var(--ally)" : colour([0, 2, 4, 5, 6, 7][(kind + 1) % 6]),
          health: isAlly ? null : share(layout.entity, entity, layout.entityHealth),
          label: kind >= 0 && shortName(layout.entity[layout.kinds[kind]]),
        },
      );
    });
    fill(
      layer,
      h("polyline.trail", {
        points: trail.map((one) => toPage(placeOf(layout, one.own))).join(" "),
      }),
      figure(-1, here, {
        name: monster.species,
        label: monster.species,
        tint: "var(--monster)",
        radius: 17,
        isFixed: !layout.at.length,
        health: share(layout.own, own, layout.health),
      }),
      others,
    );
  }

  return { svg, show };
}
