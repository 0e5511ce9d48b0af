import { colour, fill, h, number, percent, significant } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM, EDGE] = [380, 170, 54, 20, 10];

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

const nearest = (points, x) =>
  points.reduce((best, one) => (Math.abs(one[0] - x) < Math.abs(best[0] - x) ? one : best));

/** A curve's value, with what it is. Without an `x`, that is the latest value as it came. */
function readCurve({ points, width = 1, latest = points.at(-1)[1] }, x) {
  if (x == null) return [number(latest), "latest"];
  if (x < points[0][0]) return ["–", "begins later"];
  if (x > points.at(-1)[0]) return ["–", "ends earlier"];
  const [step, value] = nearest(points, x);
  return [number(value), `${width > 1 ? "mean near" : "at"} step ${number(step)}`];
}

/** A bin's share, with the bin. Without an `x`, the median. */
function readBins({ shares, most, median }, x) {
  if (x == null) return [number(median), "median"];
  const width = most / shares.length,
    bin = Math.min(Math.floor(x / width), shares.length - 1);
  const end = bin === shares.length - 1 ? "and over" : `to ${number((bin + 1) * width)}`;
  return [percent(shares[bin]), `${number(bin * width)} ${end}`];
}

/**
 * Curves against steps. Each series has a `name`, a `place` among the colours, and `points`.
 * One whose points are means of `width` values also has its `latest` value.
 */
export function lineChart(title, series) {
  const isAveraged = series.some((one) => one.width > 1),
    all = series.flatMap((one) => one.points);
  return chart(title, series, {
    read: readCurve,
    snap: (x) => nearest(all, x)[0],
    format: (y) => significant(y, 6),
    remark: isAveraged && "smoothed",
  });
}

/**
 * Each series has a `name`, a `place`, a `median`, and `shares` of even bins from 0 to `most`.
 * The last bin also holds all that is beyond.
 */
export function histogram(title, series) {
  const outlined = series.map((one) => {
    const edge = (n) => (one.most * n) / one.shares.length;
    const tops = one.shares.flatMap((share, n) => [n, n + 1].map((end) => [edge(end), share]));
    return { ...one, points: [[0, 0], ...tops, [one.most, 0]] };
  });
  return chart(title, outlined, { read: readBins, format: percent, isFilled: true });
}

function chart(title, series, { read, format, remark, snap = (x) => x, isFilled = false }) {
  const all = series.flatMap((one) => one.points);
  const [xs, ys] = [span([0, ...all.map(([x]) => x)]), span(all.map(([, y]) => y))];
  const across = (x) => LEFT + ((x - xs[0]) / (xs[1] - xs[0])) * (WIDTH - LEFT - 2 * EDGE);
  const up = (y) => HEIGHT - BOTTOM - ((y - ys[0]) / (ys[1] - ys[0])) * (HEIGHT - BOTTOM - EDGE);
  const legend = h("ul.legend"),
    cursor = h("line.cursor", { y1: EDGE, y2: HEIGHT - BOTTOM });

  function point(x) {
    cursor.style.visibility = x == null ? "hidden" : "visible";
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, across(x ?? 0));
    fill(
      legend,
      series.map((one) => {
        const [value, meaning] = read(one, x);
        return h("li", swatch(one.place, one.name), h("small", meaning), h("b", value));
      }),
    );
  }

  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const share =
      (((event.clientX - box.left) / box.width) * WIDTH - LEFT) / (WIDTH - LEFT - 2 * EDGE);
    point(snap(xs[0] + Math.min(Math.max(share, 0), 1) * (xs[1] - xs[0])));
  }

  point(null);
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return h(
    "figure.card.chart",
    h("figcaption", h("span", title), remark && h("small", remark)),
    h(
      "svg",
      { ...box, onpointermove, onpointerleave: () => point(null) },
      ticks(...ys, 5).map((y) => [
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
    legend,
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
