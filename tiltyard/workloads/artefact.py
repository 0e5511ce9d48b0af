"""What a workload stores that is no trained run, such as a monster's bundle or a data set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import load_plugin, manifests
from tiltyard.workloads.serving import ServingModel

if TYPE_CHECKING:  # A server of bundles loads no torch.
    from tiltyard.actors.evaluator import Evaluation

ModelLoader = Callable[[], dict[str, ServingModel]]  # by family, or one under the name ""


@dataclass(frozen=True)
class Signers:
    """Whose signed artefacts a server may load, and what the user calls the two options."""

    trusted_key: str | None = None
    any_signer: bool = False
    option_names: tuple[str, str] = ("trusted_key", "any_signer")

    def refuse_key(self, source: str) -> None:
        """Refuse a trusted key for something that carries no signature."""
        if self.trusted_key is not None:
            raise BadInput(
                f"{self.option_names[0]} checks a bundle's signature, and {source} is no bundle."
            )


@dataclass(frozen=True)
class Artefact:
    """A folder that `eval` or `serve` may be given in place of a run."""

    source: str

    def evaluate(self, overrides: dict[str, Any], *, has_options: bool) -> "Evaluation":
        """Score it. `has_options` says that a baseline, a video or a checkpoint was asked for."""
        raise BadInput(f"{self.source} is no run, and cannot be evaluated.")

    def model_loader(self, signers: Signers) -> ModelLoader:
        """Refuse what may not be loaded, and return a function that loads it in a replica."""
        raise BadInput(f"{self.source} has no weights, and cannot be served.")


def find_artefact(source: str) -> Artefact | None:
    """Ask each workload that stores artefacts whether `source` is one of its own."""
    finders = (load_plugin(manifest.artefacts) for manifest in manifests() if manifest.artefacts)
    return next(filter(None, (find(source) for find in finders)), None)
