// A condition as menus. One that they cannot show is left as text.
import { fill, h, menu } from "./dom.js";

const SIGNS = [
  ["<", "is under"],
  [">", "is over"],
  ["<=", "is at most"],
  [">=", "is at least"],
  ["==", "equals"],
  ["!=", "is not"],
  ["yes", "is so"],
  ["no", "is not so"],
];
const QUANTIFIERS = [
  ["any", "Any entity's"],
  ["not any", "No entity's"],
  ["all", "Every entity's"],
];
const TEST = /^(not )?([a-z]\w*\.\w+)(?: ?(<=|>=|==|!=|<|>) ?(-?[\d.]+%?))?$/i;

function readTest(text, known) {
  const [, not, name, sign, value] = text.trim().match(TEST) ?? [];
  const feature = known.find((one) => one.toLowerCase() === name?.toLowerCase());
  return (
    feature &&
    !(not && sign) && { feature, sign: sign ?? (not ? "no" : "yes"), value: value ?? "0" }
  );
}

/** Clauses, each one test, or a quantifier and its tests. Null where menus cannot show it. */
function read(text, { features, atlas }) {
  if (/^\s*always\s*$/i.test(text)) return { joint: "and", clauses: [] };
  const pieces = text.trim().split(/ (and|or) (?![^(]*\))/),
    joints = new Set(pieces.filter((_, n) => n % 2));
  const clauses = pieces
    .filter((_, n) => n % 2 === 0)
    .map((piece) => {
      const [, quantifier, inner] = piece.match(/^(any|not any|all)\((.*)\)$/) ?? [];
      const tests = quantifier
        ? inner.split(" and ").map((one) => readTest(one, atlas.entity))
        : [readTest(piece, features)];
      return tests.every(Boolean) && { quantifier, tests };
    });
  return joints.size < 2 && clauses.every(Boolean)
    ? { joint: [...joints][0] ?? "and", clauses }
    : null;
}

function write({ joint, clauses }) {
  const test = ({ feature, sign, value }) =>
    ({ yes: feature, no: `not ${feature}` })[sign] ?? `${feature} ${sign} ${value}`;
  return (
    clauses
      .map(({ quantifier, tests }) =>
        quantifier ? `${quantifier}(${tests.map(test).join(" and ")})` : test(tests[0]),
      )
      .join(` ${joint} `) || "always"
  );
}

export function conditionBuilder(monster, text, onchange) {
  const { atlas } = monster,
    rows = h("div.clauses");
  const features = [...atlas.own, ...monster.features.filter((one) => !atlas.own.includes(one))];
  const oninput = () => {
    onchange(box.value);
    condition = read(box.value, monster);
    draw();
  };
  const box = h("input.code.grows", {
    value: text,
    "aria-label": "Condition",
    spellcheck: "false",
    oninput,
  });
  let condition = read(text, monster);

  const written = () => onchange((box.value = write(condition)));
  const changing = (change) => (value) => {
    change(value);
    written();
    draw();
  };
  const rangeOf = (feature) => atlas.ranges[feature.replace(/^entity\d\./, "entity.")] ?? [0, 1];
  const newTest = (feature) => ({
    feature,
    sign: "<",
    value: `${(rangeOf(feature)[0] + rangeOf(feature)[1]) / 2}`,
  });
  const small = (label, change, name = label) =>
    h("button.quiet", { "aria-label": name, onclick: changing(change) }, label);

  function testRow(clause, test, place) {
    const remove = () =>
      clause.tests.length > 1
        ? clause.tests.splice(place, 1)
        : condition.clauses.splice(condition.clauses.indexOf(clause), 1);
    const hasValue = !["yes", "no"].includes(test.sign);
    return h(
      "div.test",
      clause.quantifier &&
        (place
          ? h("span.joint", "and its")
          : menu(
              "Which entities",
              QUANTIFIERS,
              clause.quantifier,
              changing((one) => {
                clause.quantifier = one;
              }),
            )),
      menu(
        "Feature",
        clause.quantifier ? atlas.entity.map((one) => [one, one.slice(7)]) : features,
        test.feature,
        changing((one) => {
          test.feature = one;
        }),
      ),
      menu(
        "Comparison",
        SIGNS,
        test.sign,
        changing((one) => {
          test.sign = one;
        }),
      ),
      hasValue && [
        h("input.short", {
          value: test.value,
          "aria-label": "Value",
          oninput: ({ target }) => {
            test.value = target.value;
            written();
          },
        }),
        h("small", rangeOf(test.feature).join(" to ")),
      ],
      small("×", remove, "Remove this test"),
      clause.quantifier &&
        place === clause.tests.length - 1 &&
        small("+ and its…", () => clause.tests.push(newTest(atlas.entity[0]))),
    );
  }

  function draw() {
    if (!condition)
      return fill(
        rows,
        h("small", "The menus cannot show this condition, so it is edited as text."),
      );
    const { clauses } = condition,
      joint = () =>
        menu(
          "Joined by",
          ["and", "or"],
          condition.joint,
          changing((one) => {
            condition.joint = one;
          }),
        );
    fill(
      rows,
      clauses.map((clause, n) =>
        h(
          "div.clause",
          n ? joint() : h("span.joint", "When"),
          h(
            "div.clauses",
            clause.tests.map((one, place) => testRow(clause, one, place)),
          ),
        ),
      ),
      h(
        "div.test",
        !clauses.length && h("span.joint", "Always"),
        small("+ a test", () => clauses.push({ tests: [newTest(features[0])] })),
        atlas.entity.length > 0 &&
          small("+ a test of entities", () =>
            clauses.push({ quantifier: "any", tests: [newTest(atlas.entity[0])] }),
          ),
      ),
    );
  }

  draw();
  return h("div.clauses", rows, box);
}
