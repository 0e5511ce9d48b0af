import { colour, fill, h, number } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM, EDGE] = [380, 170, 44, 20, 10];

function ticks(low, high, most) {
  const rough = (high - low) / most,
    power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((one) => one * power >= rough) * power,
    first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

function span(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)],
    room = Math.abs(low) / 10 || 1;
  return high - low > 1e-9 * room ? [low, high] : [low - room, high + room];
}

/** Each series has a `name`, a `place` among the colours, and `points`. */
export function lineChart(title, series, { isFilled = false, format = number, summary } = {}) {
  const all = series.flatMap((one) => one.points);
  const [xs, ys] = [span([0, ...all.map(([x]) => x)]), span(all.map(([, y]) => y))];
  const across = (x) => LEFT + ((x - xs[0]) / (xs[1] - xs[0])) * (WIDTH - LEFT - 2 * EDGE);
  const up = (y) => HEIGHT - BOTTOM - ((y - ys[0]) / (ys[1] - ys[0])) * (HEIGHT - BOTTOM - EDGE);
  const readout = h("span.readout"),
    cursor = h("line.cursor", { y1: EDGE, y2: HEIGHT - BOTTOM });

  function read(x) {
    cursor.style.visibility = x == null ? "hidden" : "visible";
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, across(x ?? 0));
    fill(
      readout,
      series.map((one) => {
        const nearer = (best, point) =>
          Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best;
        const value = (x == null ? one.points.at(-1) : one.points.reduce(nearer))[1];
        return h(
          "b",
          { title: one.name, style: { color: colour(one.place) } },
          x == null && summary ? summary(one) : format(value),
        );
      }),
    );
  }

  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const share =
      (((event.clientX - box.left) / box.width) * WIDTH - LEFT) / (WIDTH - LEFT - 2 * EDGE);
    read(xs[0] + Math.min(Math.max(share, 0), 1) * (xs[1] - xs[0]));
  }

  read(null);
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return h(
    "figure.card.chart",
    h("figcaption", h("span", title), readout),
    h(
      "svg",
      { ...box, onpointermove, onpointerleave: () => read(null) },
      ticks(...ys, 4).map((y) => [
        h("line.grid", { x1: LEFT, x2: WIDTH - EDGE, y1: up(y), y2: up(y) }),
        h("text.end", { x: LEFT - 6, y: up(y) + 4 }, format(y)),
      ]),
      ticks(...xs, 5).map((x) => h("text", { x: across(x), y: HEIGHT - 4 }, number(x))),
      series.map(({ points, place }) => {
        const line = points.map(([x, y]) => `${across(x)},${up(y)}`).join(" "),
          style = { color: colour(place) };
        return points.length > 1
          ? h("polyline", { points: line, style, class: isFilled && "filled" })
          : h("circle.dot", { cx: across(points[0][0]), cy: up(points[0][1]), r: 3, style });
      }),
      cursor,
    ),
  );
}

/** A share as a bar that grows from the left, or with a sign from the middle. */
export function bar(share, tint, isSigned = false) {
  const width = Math.abs(share) * (isSigned ? 50 : 100),
    left = isSigned ? 50 - (share < 0) * width : 0;
  return h(
    "span.bar",
    h("i", { style: { width: `${width}%`, marginLeft: `${left}%`, background: tint } }),
  );
}

export const swatch = (place, text) =>
  h("span.swatch", h("i", { style: { background: colour(place) } }), text);
