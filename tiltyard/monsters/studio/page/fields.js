// A slider and a box for each feature of the monster, of the world or of one entity.
import { fill, h } from "./dom.js";
import { shortName } from "./map.js";

const isClose = (one, other) => Math.abs(one - other) <= 1e-6 * Math.max(Math.abs(other), 1e-6);

/**
 * Makes one feature's row. `read()` gives its { value, isChanged, isPretended }, or null while an
 * answer is awaited. The box shows the value that is used, or says what that is while it is typed.
 */
export function field(layout, feature, label, read, write) {
  const [min, max] = layout.ranges[feature];
  let typing = null; // This is the control that the user is typing in.

  function oninput({ target }) {
    typing = target;
    if (target.value !== "") write(target.valueAsNumber);
    else refresh();
  }

  function finish() {
    typing = null;
    refresh();
  }

  function refresh() {
    const used = read();
    if (!used) return;
    const text = used.value == null ? "" : `${+used.value.toFixed(digits)}`,
      typed = box.valueAsNumber;
    // More digits can bring 1 up into a range from 10 to 20, but they cannot bring 25 down into it.
    const isUnfinished = typing === box && !(typed > Math.max(max, 0) || typed < Math.min(min, 0));
    const differs = used.value == null || !isClose(typed, used.value);
    if (differs && !isUnfinished) box.value = text;
    if (typing !== slider) slider.value = text;
    const remarks = [
      differs && isUnfinished && `${text || "No number"} is used.`,
      used.isPretended && "Only pretended.",
    ];
    fill(remark, remarks.filter(Boolean).join(" "));
    row.classList.toggle("changed", used.isChanged);
  }

  const digits = Math.max(layout.digits[feature] + 1, 0);
  const shared = { min, max, oninput, onchange: finish, onblur: finish };
  const slider = h("input", {
    ...shared,
    type: "range",
    step: (max - min) / 100,
    tabindex: -1,
    "aria-hidden": "true",
  });
  const box = h("input", { ...shared, type: "number", step: "any", "aria-label": label });
  const remark = h("small.remark");
  const row = h("div.field", h("span", { title: feature }, shortName(feature)), slider, box, remark);
  return { row, refresh };
}
