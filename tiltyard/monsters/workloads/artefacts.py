"""What `eval` and `serve` take besides a run: a bundle, a family store, and a planner's stages.

A server of bundles loads no torch, so whatever needs it is imported where it is used.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.pipeline.families import Families
from tiltyard.monsters.runtime.bundle import MANIFEST, Bundle, Trust
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import list_entries, local_folder, location_of
from tiltyard.training.keys import Keys
from tiltyard.training.serving import require_servable, serve_run
from tiltyard.workloads import serving
from tiltyard.workloads.serving import Artefact, ModelLoader, RequestBody, Signers

if TYPE_CHECKING:
    from tiltyard.actors.evaluator import Evaluation


def find_monster_artefact(source: str) -> Artefact | None:
    """Return the bundle, store of families or stage that lies at `source`, if any does."""
    inside = list_entries(location_of(source))
    if "config.yaml" in inside:
        is_ours = RunFolder.existing(source).read_config().keys() & {"generate", "curate"}
        return _PlannerStage(source) if is_ours else None
    if MANIFEST in inside:
        return _BundleFolder(source)
    return _FamilyStore(source) if inside and Families(local_folder(source)).list() else None


class _BundleFolder(Artefact):
    def evaluate(self, overrides: Keys, *, has_options: bool) -> "Evaluation":
        from tiltyard.monsters.bundles.game_setup import score_bundle

        if has_options:
            raise BadInput(f"For a baseline, a video or a checkpoint, give {self.source}/origin.")
        return _as_evaluation(score_bundle(Bundle.read(local_folder(self.source)), overrides))

    def model_loader(self, signers: Signers) -> ModelLoader:
        # The key is read here, since a replica may run on a machine that lacks its file.
        key = Trust.of(signers.trusted_key, signers.any_signer).key_to_load(*signers.option_names)
        Bundle.read(local_folder(self.source), key)
        return lambda: {"": _ServedBundle(Bundle.read(local_folder(self.source), key))}


class _FamilyStore(Artefact):
    def model_loader(self, signers: Signers) -> ModelLoader:
        signers.refuse_key(self.source)
        for run in self._runs().values():
            require_servable(run)
        return lambda: {name: serve_run(run) for name, run in self._runs().items()}

    def _runs(self) -> dict[str, str]:
        store = local_folder(self.source)
        return {name: str(store / name) for name in Families(store).list()}


class _PlannerStage(Artefact):
    def evaluate(self, overrides: Keys, *, has_options: bool) -> "Evaluation":
        from tiltyard.monsters.pipeline.generate import score_planner_stage

        folder = RunFolder.existing(self.source)
        if has_options:
            raise BadInput(f"{folder.location} has no weights, no baseline and no video.")
        return _as_evaluation(score_planner_stage(folder, overrides))


def _as_evaluation(scores: Mapping[str, Any]) -> "Evaluation":
    from tiltyard.actors.evaluator import EVAL_METRICS, Evaluation

    details = {name: value for name, value in scores.items() if name not in EVAL_METRICS}
    return Evaluation(*(scores.get(name, 0) for name in EVAL_METRICS), details=details)


class _ServedBundle:
    """A bundle's network, on the CPU, where it is quickest. The client has the clocks and rules."""

    device = "cpu"

    def __init__(self, bundle: Bundle) -> None:
        self._monster = Monster.of(bundle)

    def read(self, route: str, body: RequestBody) -> Any:
        serving.require_route("act", route)
        return read_game_rows(body, self._monster.outline)

    def answer(self, route: str, requests: Sequence[Any]) -> list[dict[str, Any]]:
        network = self._monster.network
        features, masks = serving.join_requests(requests)
        actions = network.choose(network.logits(features), features, masks)
        return serving.split_actions(actions.tolist(), requests)


def read_game_rows(body: RequestBody, layout: GameLayout) -> tuple[Array, Array]:
    """Return the checked features and action masks of a request to act in a game."""
    rows = len(serving.read_observations(body))
    width, actions = len(layout.features), len(layout.tree.paths)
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
