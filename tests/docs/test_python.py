"""Tables headed In Python. A name that begins with a dot belongs to the class before it."""

import inspect
import re
from functools import reduce

import pytest

import tiltyard
import tiltyard.runtime
from tests.docs.manual import differences, rows_under
from tiltyard.core.config import Section

PUBLIC = [
    *tiltyard.__all__,
    *(f"runtime.{name}" for name in tiltyard.runtime.__all__),
    *("cluster.trainable", "cluster.application"),
]
MADE_BY_USERS = {
    "Families",
    "GameState",
    "Policy",
    "ReferenceModel",
    *(one for one in PUBLIC if "runtime." in one),
}
# What other parts of Tiltyard use, and users should not.
INTERNAL = {
    "CommandMode": "advice alerts ending fallbacks",
    "DPO": "collect_mode config_type dataset_type eval_mode learn_mode",
    "EvalMode": "use_kernels",
    "Evaluation": "route shortfall summary_lines",
    "LearnMode": "takes_packed",
    "Policy": "settings",
    "PolicyConfig": "range_of run_keys workload",
    "ReferenceModel": "load_state_dict state_dict",
    "SamplingCollect": "chat collect config generator rng samples settings task",
    "SFT": "collect_mode config_type dataset_type eval_mode learn_mode",
    "Segment": "after_each_step ending_masks ending_observations ending_places size_bytes",
    "Spaces": "arranged_as difference_from from_json meanings outline to_json",
    "TextAgent": "device",
    "TextConfig": "has_value_head minibatch_count range_of rounds run_keys workload",
    "TextPolicy": "dataset_type eval_mode frozen_models prepare settings training_texts",
    "Transitions": "places",
    "runtime.Remote": "ask",
    "runtime.Runtime": "last",
}
# These have the members of another, under which they are described.
HEIRS = {
    "CollectMode": "LearnMode",
    "DPO": "TextPolicy",
    "EvalMode": "LearnMode",
    "ReplayConfig": "PolicyConfig",
    "SFT": "TextPolicy",
    "TextEvaluation": "Evaluation",
}


def find(name):
    return reduce(getattr, name.split("."), tiltyard)


def documented():
    """Each name, and the arguments that are written after it."""
    owner = None
    for row in rows_under("In Python"):
        for text in row.names:
            name, arguments = re.fullmatch(r"([\w.]+)(\(.*\))?", text).groups()
            owner = owner if name.startswith(".") else name
            yield owner + name if name.startswith(".") else name, arguments


def members(kind):
    """Methods, fields and attributes, by the class that defines each."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("tiltyard.") and base is not Section:
            # The keys of a config have a reference of their own.
            keys = [*base.model_fields, "model_config"] if issubclass(base, Section) else []
            assigned = re.findall(r"^ +(self\.[\w., ]+?)(?::.*)? = ", inspect.getsource(base), re.M)
            names = [*vars(base), *inspect.get_annotations(base)]
            names += re.findall(r"self\.(\w+)", " ".join(assigned))
            found |= {name: base for name in names if name[0] != "_" and name not in keys}
    return found


def needed(name):
    """The members that the manual must list under it."""
    if not inspect.isclass(kind := find(name)):
        return set()
    inherited = members(find(HEIRS[name])) if name in HEIRS else {}
    own = {one for one, base in members(kind).items() if inherited.get(one) is not base}
    arguments = inspect.signature(kind).parameters if name in MADE_BY_USERS else ()
    return own - {*INTERNAL.get(name, "").split(), *arguments}


def signature(function):
    given = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


DOCUMENTED = dict(documented())
IN_CODE = [*PUBLIC, *(f"{name}.{member}" for name in PUBLIC for member in sorted(needed(name)))]


def test_the_names_methods_and_fields_are_the_same():
    assert differences(IN_CODE, DOCUMENTED) == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_arguments_and_their_defaults_are_the_same(name):
    thing = find(name)
    parts = {f"{name}.{one}": getattr(thing, one, None) for one in needed(name)} | {name: thing}
    called = {
        one: signature(part) if inspect.isroutine(part) or one in MADE_BY_USERS else None
        for one, part in parts.items()
        if one in DOCUMENTED
    }
    assert {one: DOCUMENTED[one] for one in called} == called
