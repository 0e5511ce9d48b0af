// The server draws each plot with the report's chart engine. This adds a caption and a legend.
import { colour, fill, h, number, percent } from "./dom.js";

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
export function lineChart(title, plot, series) {
  const all = series.flatMap((one) => one.points);
  return chart(title, plot, series, {
    read: readCurve,
    snap: (x) => nearest(all, x)[0],
    remark: series.some((one) => one.width > 1) && "smoothed",
  });
}

/**
 * Each series has a `name`, a `place`, a `median`, and `shares` of even bins from 0 to `most`.
 * The last bin also holds all that is beyond.
 */
export const histogram = (title, plot, series) =>
  chart(title, plot, series, { read: readBins, kind: "histogram" });

/** Builds an element of a plot. The page's policy allows a style only through the DOM. */
function build([tag, { style, ...attributes }, ...children]) {
  const parts = children.filter(Boolean).map((one) => (Array.isArray(one) ? build(one) : one));
  const element = h(tag, parts);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (style) element.style.cssText = style;
  return element;
}

function chart(title, { element, end }, series, { read, remark, kind, snap = (x) => x }) {
  const plot = build(element),
    area = plot.querySelector("svg"),
    marker = area.appendChild(h("line.marker", { y2: "100%" })),
    legend = h("ul.legend");
  area.setAttribute("aria-label", title);
  for (const line of plot.querySelectorAll(".series"))
    line.style.setProperty("--hue", colour(Number(line.dataset.label)));

  function point(x) {
    marker.style.visibility = x == null ? "hidden" : "visible";
    for (const side of ["x1", "x2"]) marker.setAttribute(side, `${(100 * (x ?? 0)) / end}%`);
    fill(
      legend,
      series.map((one) => {
        const [value, meaning] = read(one, x);
        return h("li", swatch(one.place, one.name), h("small", meaning), h("b", value));
      }),
    );
  }

  plot.addEventListener("pointerleave", () => point(null));
  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    point(snap(Math.min(Math.max((clientX - left) / width, 0), 1) * end));
  });
  point(null);
  const caption = h("figcaption", h("span", title), remark && h("small", remark));
  return h("figure.card.chart", { class: kind }, caption, plot, legend);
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
