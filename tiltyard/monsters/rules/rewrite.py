"""Writes changed rules into a file's own text. Only the values that differ change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from ruamel.yaml.error import YAMLError

from tiltyard.core.errors import BadInput
from tiltyard.monsters.rules.file import VERBS, WEIGHT, Actions, NonEmptyText, Rule, RuleFile
from tiltyard.monsters.rules.yaml_edits import TextEdit, YamlNode, YamlText, scalar

PlacedRule = tuple[int | None, Rule]  # The number is its index in the file, or None if it is new.

_DEFAULTS = {"when": "always", "weight": WEIGHT}
_READERS: dict[str, TypeAdapter[Any]] = {
    **dict.fromkeys(("id", "when", "reason"), TypeAdapter(NonEmptyText)),
    **dict.fromkeys(VERBS, TypeAdapter(Actions)),
    "weight": TypeAdapter(float),
}
_MOST_PASSES = 64  # A rule takes up to four passes, and each alias of it takes as many again.


def rewrite_rules(file: RuleFile, version: str, drafts: Sequence[PlacedRule]) -> str:
    """Return the file's text with this version and these rules, and with no signature.

    A rule's comments move with it, and are removed with it.
    """
    rules = tuple(rule for _, rule in drafts)
    with suppress(BadInput, YAMLError):
        text = _edit_text(file, version, drafts)
        if "\r\n" in file.text:
            text = text.replace("\n", "\r\n")
        new = RuleFile.of(text, file.document.source)
        if (new.version, list(map(_fields, new.rules))) == (version, list(map(_fields, rules))):
            return text
    raise BadInput(
        f"This change cannot be written into {file.document.source} without altering something "
        "else in it. Make it in a text editor."
    )


def rule_comments(file: RuleFile) -> list[list[str]]:
    """Return the comments that belong to each rule."""
    with suppress(BadInput, YAMLError):
        source = YamlText(file.document.text)
        if items := _items(source, file):
            return source.comments(items)
    return [[] for _ in file.rules]


def _edit_text(file: RuleFile, version: str, drafts: Sequence[PlacedRule]) -> str:
    text = file.document.text if file.signer else file.text
    source = YamlText(text.replace("\r\n", "\n").replace("\r", "\n"))
    if version != file.version:
        source = source.edited([_set_key(source, source.root, "version", version)])
    if [index for index, _ in drafts] != list(range(len(file.rules))):
        source = source.edited(_list_edits(source, _items(source, file), drafts))
    # An edit can reach other rules through an anchor. The next pass gives them their values back.
    for _ in range(_MOST_PASSES):
        items = _items(source, file).children if drafts else []
        written = _lower(source.values()).get("rules", [])
        edits = [
            edit
            for node, values, (_, rule) in zip(items, written, drafts, strict=True)
            for edit in _rule_edits(source, node, _lower(values), _fields(rule))
        ]
        if not edits:
            break
        source = source.edited(edits)
    return source.text


def _items(source: YamlText, file: RuleFile) -> Any:
    """Return the list of rules, or None if it has no item."""
    _, node = source.root.pairs().get("rules", (None, None))
    if node and node.children:
        return node
    if file.rules:
        raise BadInput("The rules are not written out under their key.")
    return None


def _lower(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in values.items() if value is not None}


def _fields(rule: Rule) -> dict[str, Any]:
    """Return a rule's values, in the order in which a new one is written."""
    weight = {} if rule.is_hard else {"weight": rule.weight}
    named = {"id": rule.id, "when": rule.when, rule.verb: rule.actions}
    return named | weight | {"reason": rule.reason}


def _list_edits(
    source: YamlText, items: YamlNode | None, drafts: Sequence[PlacedRule]
) -> Iterator[TextEdit]:
    if items:
        wanted = [_new_item(source, items, rule) if at is None else at for at, rule in drafts]
        yield source.rearranging(items, wanted, gap="\n\n")
        return
    root = source.root
    key, old = root.pairs().get("rules", (root, None))
    margin = " " * (source.column(key.start) + 2)
    if root.is_flow:
        listed = f"[{', '.join(_flow_rule(source, rule) for _, rule in drafts)}]"
    else:
        rules = (_block_rule(source, rule, len(margin) + 2) for _, rule in drafts)
        listed = "\n".join(f"\n{margin}- {text}" for text in rules)
    if not old:
        pair = f"{_key(source, 'rules')}:{' ' * root.is_flow}{listed}"
        yield source.rearranging(root, [*range(len(root.pairs())), pair])
    elif root.is_flow:
        yield source.replacing(old, listed)
    else:
        end = source.line_end(old.end)
        yield TextEdit(key.end, end, f":{source.text[old.end : end]}{listed}")


def _new_item(source: YamlText, items: YamlNode, rule: Rule) -> str:
    """Return a new rule as an item of this list, laid out as the last one is."""
    last = items.children[-1]
    column = source.column(last.children[0].start)
    if not items.is_flow:
        dash = source.column(items.start)
        column = dash + 2 if last.is_flow else column
        return "-".ljust(column - dash) + _block_rule(source, rule, column)
    if "\n" not in source.text[last.start : last.children[0].start]:
        return _flow_rule(source, rule)
    pairs = f",\n{' ' * column}".join(_pairs(source, rule, True))
    return f"{{\n{' ' * column}{pairs}\n{' ' * source.column(last.end - 1)}}}"


def _block_rule(source: YamlText, rule: Rule, column: int) -> str:
    return f"\n{' ' * column}".join(_pairs(source, rule, False, " " * (column + 2)))


def _flow_rule(source: YamlText, rule: Rule) -> str:
    return f"{{{', '.join(_pairs(source, rule, True))}}}"


def _pairs(source: YamlText, rule: Rule, in_flow: bool, margin: str = "") -> Iterator[str]:
    for name, value in _fields(rule).items():
        if (name, value) != ("weight", WEIGHT):
            yield f"{_key(source, name)}: {_value(source, value, in_flow, margin)}"


def _quotes(source: YamlText) -> str:
    """Return the style of new text: double quotes in a file that is JSON, and else none."""
    return '"' if source.root.is_flow and source.root.children[0].style == '"' else ""


def _key(source: YamlText, name: str) -> str:
    return f"{_quotes(source)}{name}{_quotes(source)}"


def _value(source: YamlText, value: Any, in_flow: bool, margin: str = "") -> str:
    """Return a value that has no old one to take its style from."""
    if value is None:
        return "null"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, tuple):
        names = [_value(source, name, True) for name in value]
        return names[0] if len(names) == 1 else f"[{', '.join(names)}]"
    if "\n" in value:
        return scalar(value, in_flow, "|" if margin and not in_flow else '"', margin)
    return scalar(value, in_flow, _quotes(source))


def _rule_edits(
    source: YamlText, node: YamlNode, written: Mapping[str, Any], wanted: Mapping[str, Any]
) -> list[TextEdit]:
    """Return the next edits that bring a rule nearer to what is wanted. They never overlap."""
    pairs = node.pairs()
    current = _DEFAULTS | {key: _READERS[key].validate_python(raw) for key, raw in written.items()}
    verb = next(name for name in wanted if name in VERBS)
    unwanted = [name for name in written if name not in wanted]
    for name in (key for key in unwanted if key in VERBS and key in pairs and verb not in pairs):
        return [source.replacing(pairs[name][0], _key(source, verb))]
    if any(name in pairs for name in unwanted):
        kept = [index for index, name in enumerate(pairs) if name not in unwanted]
        return [source.rearranging(node, kept)]
    # A key that comes from a merge can only be overridden, and null counts as left out.
    changes = {name: value for name, value in wanted.items() if current.get(name) != value}
    changes |= dict.fromkeys(unwanted)
    if edits := [
        _set_key(source, node, name, value, current.get(name, ()))
        for name, value in changes.items()
        if name in pairs
    ]:
        return edits
    return [_add_keys(source, node, changes, verb)] if changes else []


def _add_keys(
    source: YamlText, node: YamlNode, values: Mapping[str, Any], verb: str = ""
) -> TextEdit:
    """Return the edit that adds keys: a condition after the id, and a weight after the verb."""
    names = list(node.pairs())
    entries: list[int | str] = list(range(len(names)))
    for name, value in values.items():
        before = {"when": "id", "weight": verb}.get(name)
        index = entries.index(names.index(before)) + 1 if before in names else len(entries)
        entries.insert(index, f"{_key(source, name)}: {_value(source, value, node.is_flow)}")
    return source.rearranging(node, entries)


def _set_key(source: YamlText, mapping: YamlNode, name: str, value: Any, old: Any = ()) -> TextEdit:
    if name not in mapping.pairs():
        return _add_keys(source, mapping, {name: value})
    key, node = mapping.pairs()[name]
    if node.is_list and node.children:
        dash = "" if node.is_flow else "- "
        new = {item: dash + _value(source, item, True) for item in value}
        entries = [old.index(item) if item in old else new[item] for item in value]
        return source.rearranging(node, entries)
    if isinstance(value, tuple) and (len(value) == 1 or len(old) > 1 or node.style in ("|", ">")):
        value = ", ".join(value)  # as in `avoid: Pounce, Stalk`
    if not isinstance(value, str):
        return source.replacing(node, _value(source, value, node.in_flow))
    is_a_number = name == "version" and value.isdecimal()
    return source.setting(key, node, value, node.style or _quotes(source) * (not is_a_number))
