"""Finds what a server is to load, and refuses what may not be loaded before any replica starts."""

from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import list_entries, location_of
from tiltyard.workloads.serving import ModelLoader, ServingModel, Signers, find_artefact


def model_loader(source: str, signers: Signers) -> ModelLoader:
    """Check a run or an artefact, and return the function that loads its models in a replica."""
    if not list_entries(location_of(source)):  # Only the cluster's nodes may have it.
        signers.refuse_key(source)
        return lambda: _found_loader(source, signers)()
    return _found_loader(source, signers)


def require_servable(run: str) -> None:
    """Refuse a run whose programs have not been approved, without opening its model."""
    folder = RunFolder.existing(run)
    approved_config(folder.checkpoints.choose("best").config, folder)


def serve_run(run: str) -> ServingModel:
    """Load the best checkpoint of a run, ready to answer requests."""
    from tiltyard.training.stored import open_run  # It brings in torch.

    workload, stored = open_run(run)
    return workload.serve(stored)


def serve_policies(run: str) -> dict[str, ServingModel]:
    """Load each policy that a run has trained, by name. A lone one has an empty name."""
    from tiltyard.training.stored import open_run  # It brings in torch.

    workload, stored = open_run(run)
    names = workload.policy_names(stored)
    alone = {name: workload.one_policy(stored, name or None) for name in names}
    return {name: own.serve(saved) for name, (own, saved) in alone.items()}


def _found_loader(source: str, signers: Signers) -> ModelLoader:
    if not RunFolder(source).has_begun() and (artefact := find_artefact(source)):
        return artefact.model_loader(signers)
    signers.refuse_key(source)
    require_servable(source)
    return lambda: serve_policies(source)
