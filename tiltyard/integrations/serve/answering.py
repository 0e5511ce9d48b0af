"""What a server answers with: a bundle, a control policy, or a language model for each family."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.bundle import MANIFEST, Bundle, Trust
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.outputs import list_entries, local_folder, location_of

MOST_ROWS = 1024  # observations in a request
_NO_KEY = Trust(None, any_signer=False)

Body = Mapping[str, Any]


class Model(Protocol):
    device: str

    def read(self, route: str, body: Body) -> Any:
        """One request, checked. Raises `BadInput`."""

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]: ...


class Models:
    """A request that cannot be used is refused alone, and the rest of its batch is answered."""

    def __init__(self, source: str, trust: Trust = _NO_KEY) -> None:
        self._models = _open(source, trust)
        self.device = next(iter(self._models.values())).device

    def __call__(self, requests: Sequence[tuple[str, Body]]) -> list[dict[str, Any] | Exception]:
        answers: list[Any] = [None] * len(requests)
        groups = defaultdict[tuple[str, str], dict[int, Any]](dict)
        for place, (route, body) in enumerate(requests):
            try:
                family = self._family(body.get("family"))
                read = self._models[family].read(route, body)
                groups[family, route][place] = read
            except BadInput as error:
                answers[place] = error
            except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
                answers[place] = BadInput(f"The request cannot be read: {error!a:.200}")
        for (family, route), group in groups.items():
            own = _answered(self._models[family], route, list(group.values()))
            for place, answer in zip(group, own, strict=True):
                answers[place] = answer
        return answers

    def _family(self, name: object) -> str:
        if name is None and len(self._models) == 1:
            return next(iter(self._models))
        if (family := str(name).lower()[:80]) not in self._models:
            raise unknown_name("family", family, filter(None, self._models))
        return family


def _answered(model: Model, route: str, requests: list[Any]) -> list[Any]:
    """Should the model fail, each is tried alone."""
    try:
        return model.answer(route, requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
    return [_answered(model, route, [one])[0] for one in requests]


def is_bundle_at(source: str | os.PathLike[str]) -> bool:
    return MANIFEST in list_entries(location_of(source))


def check_source(source: str, trust: Trust) -> None:
    """Refuse an untrusted bundle or a run that is not approved, without opening any model."""
    if is_bundle_at(source):
        Bundle.read(local_folder(source), trust.key_to_load())
    elif list_entries(location_of(source)):  # otherwise only the cluster's nodes may have it
        for folder in map(RunFolder.existing, _runs(source).values()):
            approved_config(folder.checkpoints.choose("best").config, folder)


def _open(source: str, trust: Trust) -> dict[str, Model]:
    if trust.key or is_bundle_at(source):  # with a key, nothing unsigned may take a bundle's place
        return {"": _Bundled(Bundle.read(local_folder(source), trust.key_to_load()))}
    from tiltyard.integrations.serve.answering_runs import open_model  # brings in torch

    return {name: open_model(run) for name, run in _runs(source).items()}


def _runs(source: str) -> dict[str, str]:
    """Return each run of a store of families by its name, or else the one run with no name."""
    inside = list_entries(location_of(source))
    if inside and "config.yaml" not in inside:
        from tiltyard.monsters.pipeline.families import Families

        store = local_folder(source)
        if names := Families(store).list():
            return {name: str(store / name) for name in names}
    return {"": source}


class _Bundled:
    """On the CPU, where so small a network is quickest. The client has the clocks and the rules."""

    device = "cpu"

    def __init__(self, bundle: Bundle) -> None:
        self._monster = Monster.of(bundle)

    def read(self, route: str, body: Body) -> Any:
        refuse_all_but("act", route)
        outline = self._monster.outline
        return game_rows(body, len(outline.features), len(outline.tree.paths))

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        network = self._monster.network
        features, masks = joined(requests)
        return parted(network.choose(network.logits(features), features, masks).tolist(), requests)


def refuse_all_but(own: str, route: str) -> None:
    if route != own:
        raise BadInput(f"This model answers at /v1/{own}, not /v1/{route}.")


def observations_of(body: Body) -> list[Any]:
    listed = body.get("observations")
    if not (isinstance(listed, list) and 0 < len(listed) <= MOST_ROWS):
        raise BadInput(f"observations should be a list of 1 to {MOST_ROWS:,}.")
    return listed


def game_rows(body: Body, width: int, actions: int) -> tuple[Array, Array]:
    rows = len(observations_of(body))
    try:
        with np.errstate(over="ignore"):
            features = np.array(body["observations"], np.float32)
        masks = np.array(body["action_masks"], np.float32) > 0
        do_fit = (features.shape, masks.shape) == ((rows, width), (rows, actions))
    except (KeyError, TypeError, ValueError, OverflowError):
        do_fit = False
    if not do_fit:
        raise BadInput(
            f"Each observation has {width} numbers, and action_masks {actions} for each."
        )
    if not ((np.abs(features) <= 1e9).all() and masks.any(1).all()):
        raise BadInput(
            "An observation holds what is no number within ±1e9, or its mask allows nothing."
        )
    return features, masks


def joined(requests: Sequence[tuple[Array, ...]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*requests, strict=True)]


def parted(actions: list[Any], requests: Sequence[tuple[Array, ...]]) -> list[dict[str, Any]]:
    ends = np.cumsum([0, *(len(one[0]) for one in requests)]).tolist()
    return [{"actions": actions[ends[at] : ends[at + 1]]} for at in range(len(requests))]
