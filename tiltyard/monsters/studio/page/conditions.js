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
const TEST = /^(not\s+)?([a-z]\w*\.\w+)(?:\s*(<=|>=|==|!=|<|>)\s*(-?[\d.]+%?))?$/i;

/** Returns each piece between the joints, with the joint and the line breaks before it. */
function pieces(text) {
  const parts = ["", ...text.trim().split(/(\s+(?:and|or)\s+)(?![^(]*\))/i)];
  return parts.flatMap((piece, n) => (n % 2 ? { before: parts[n - 1], piece } : []));
}

const jointOf = ({ before }) => before.trim().toLowerCase();

function readTest({ before, piece }, known) {
  const [, not, name, sign, value] = piece.match(TEST) ?? [];
  const feature = known.find((one) => one.toLowerCase() === name?.toLowerCase());
  if (!feature || (not && sign)) return null;
  const test = { feature, sign: sign ?? (not ? "no" : "yes"), value: value ?? "0" };
  return { ...test, before, spelling: { [plainTest(test)]: piece } };
}

function readClause({ before, piece }, { features, layout }) {
  const [, quantifier, inner] = piece.match(/^(any|not any|all)\((.*)\)$/is) ?? [];
  const parts = pieces(quantifier ? inner : piece);
  const tests = parts.map((one) => readTest(one, quantifier ? layout.entity : features));
  const canShow = tests.every(Boolean) && !parts.map(jointOf).includes("or");
  return canShow && { before, quantifier: quantifier?.toLowerCase(), tests };
}

/** Returns clauses, each one test or a quantifier with its tests, or null if menus cannot. */
function read(text, monster) {
  if (/^\s*always\s*$/i.test(text)) return { joint: "and", clauses: [] };
  const parts = pieces(text),
    joints = [...new Set(parts.slice(1).map(jointOf))];
  const clauses = parts.map((one) => readClause(one, monster));
  return joints.length < 2 && clauses.every(Boolean)
    ? { joint: joints[0] ?? "and", clauses }
    : null;
}

const plainTest = ({ feature, sign, value }) =>
  ({ yes: feature, no: `not ${feature}` })[sign] ?? `${feature} ${sign} ${value}`;

/** The text keeps its line breaks, and the spelling of each test that is unchanged. */
function write({ joint, clauses }) {
  const joined = (parts, word, written) =>
    parts.map((one, n) => (n ? (one.before || " and ").replace(/\w+/, word) : "") + written(one));
  const test = (one) => one.spelling?.[plainTest(one)] ?? plainTest(one);
  const clause = ({ quantifier, tests }) =>
    quantifier ? `${quantifier}(${joined(tests, "and", test).join("")})` : test(tests[0]);
  return joined(clauses, joint, clause).join("") || "always";
}

export function conditionBuilder(monster, text, onchange) {
  const { layout } = monster,
    rows = h("div.clauses");
  const features = [...layout.own, ...monster.features.filter((one) => !layout.own.includes(one))];
  const oninput = () => {
    onchange(box.value);
    condition = read(box.value, monster);
    draw();
  };
  const box = h(
    "textarea.code",
    { rows: text.split("\n").length, "aria-label": "Condition", spellcheck: "false", oninput },
    text,
  );
  let condition = read(text, monster);

  const written = () => onchange((box.value = write(condition)));
  const changing = (change) => (value) => {
    change(value);
    written();
    draw();
  };
  const rangeOf = (feature) => layout.ranges[feature.replace(/^entity\d\./, "entity.")];
  const newTest = (feature) => {
    const [low, high] = rangeOf(feature) ?? [0, 1];
    return { feature, sign: "<", value: `${(low + high) / 2}` };
  };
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
        clause.quantifier ? layout.entity.map((one) => [one, one.slice(7)]) : features,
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
        h("small", rangeOf(test.feature)?.join(" to ")),
      ],
      small("×", remove, "Remove this test"),
      clause.quantifier &&
        place === clause.tests.length - 1 &&
        small("+ and its…", () => clause.tests.push(newTest(layout.entity[0]))),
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
        layout.entity.length > 0 &&
          small("+ a test of entities", () =>
            clauses.push({ quantifier: "any", tests: [newTest(layout.entity[0])] }),
          ),
      ),
    );
  }

  draw();
  return h("div.clauses", rows, box);
}
