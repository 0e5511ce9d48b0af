function nearest(points, x) {
  const distances = points.map((point) => Math.abs(point.x - x));
  return distances.indexOf(Math.min(...distances));
}

function markSeries(series, x) {
  const points = [...series.querySelector("polyline").points];
  const index = nearest(points, x);
  const cursor = series.querySelector(".cursor");
  cursor.setAttribute("cx", `${points[index].x}%`);
  cursor.setAttribute("cy", `${points[index].y}%`);
  const [steps, ...value] = series.dataset.readings.split("|")[index].split(" ");
  return `${series.dataset.label} ${value.join(" ")} at ${steps} steps`.trim();
}

function showReadout({ currentTarget: plot, clientX }) {
  const area = plot.querySelector("svg").getBoundingClientRect();
  const x = Math.min(100, Math.max(0, (100 * (clientX - area.left)) / area.width));
  const readout = plot.querySelector(".readout");
  const lines = [...plot.querySelectorAll(".series")].map((series) => markSeries(series, x));
  readout.textContent = lines.join("\n");
  // On the far side from the pointer, so that it never hides the point being read.
  readout.style.left = x > 50 ? `${area.left - plot.getBoundingClientRect().left}px` : "auto";
  readout.style.right = x > 50 ? "auto" : "0";
  plot.classList.add("reading");
}

for (const plot of document.querySelectorAll(".plot:not(.scatter)")) {
  plot.addEventListener("pointerdown", showReadout);
  plot.addEventListener("pointermove", showReadout);
  plot.addEventListener("pointerleave", () => plot.classList.remove("reading"));
}
