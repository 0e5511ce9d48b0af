"""Settles a run's data before it begins, so that any later program finds the same rows.

A `datasets.Dataset` from Python is copied into the run's folder, and a name on the Hub gets its
commit. The text workload's readers are imported only for a run that has one of those.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiltyard.core.references import (
    HUB_PREFIX,
    KEPT_DATASET,
    is_dataset,
    registered_objects,
)
from tiltyard.runs.approval_gate import require_approval
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import S3Store, local_copy
from tiltyard.training.keys import Keys
from tiltyard.training.recipe import Recipe

_DATA_KEYS = ("task.data", "task.eval_data")


@contextmanager
def settled_data(recipe: Recipe, folder: RunFolder) -> Iterator[Recipe]:
    """Yield the recipe with its data settled. A run that is refused leaves no copy behind."""
    before = set(folder.path.glob("dataset-*"))
    settled: dict[str, str] = {}
    try:
        for key, source in _sources(recipe.keys).items():
            settled[source] = settled.get(source) or _settle(key, source, recipe, folder)
        yield recipe.map_layers(
            lambda keys: keys | {key: settled.get(old, old) for key, old in _sources(keys).items()}
        )
    except BaseException:
        added = set(folder.path.glob("dataset-*")) - before
        if added and not {Path(source) for source in _stored_sources(folder)} & added:
            for file in added:
                file.unlink()
        raise


def relocate_kept_data(keys: Keys, folder: RunFolder) -> Keys:
    """Point the keys that name a run's own copy of a data set to where that lies now."""
    paths = {key: Path(source) for key, source in _sources(keys).items()}
    kept = {key: path for key, path in paths.items() if KEPT_DATASET.fullmatch(path.name)}
    return keys | {key: str(_find_copy(path, folder)) for key, path in kept.items()}


def _sources(keys: Keys) -> dict[str, str]:
    named = {key: value for key, value in keys.items() if key.endswith(_DATA_KEYS)}
    return {key: value for key, value in named.items() if isinstance(value, str)}


def _stored_sources(folder: RunFolder) -> list[str]:
    keys = Recipe.from_origin(folder.read_origin()).keys if folder.has_begun() else {}
    return list(_sources(keys).values())


def _settle(key: str, source: str, recipe: Recipe, folder: RunFolder) -> str:
    if is_dataset(data := registered_objects().get(source)):
        from tiltyard.tasks import arrow

        return str(arrow.keep(data, folder.path, f"the Dataset of {key}"))
    if not source.startswith(HUB_PREFIX):
        return source
    from tiltyard.tasks.hub import HubAddress

    address = HubAddress.parse(source)
    for stored in _stored_sources(folder):  # To give the same again changes nothing.
        if stored.startswith(f"{address}{'&' if '?' in str(address) else '?'}commit="):
            return stored
    if folder.has_begun():
        require_approval(folder, recipe.overrides)
    return str(address.pinned())


def _find_copy(listing: Path, folder: RunFolder) -> Path:
    """The copy is in the run's folder, which for a stage is the one above its own."""
    nearby = (place / listing.name for place in (folder.path, folder.path.parent))
    if found := next(filter(Path.is_file, (*nearby, listing)), None):  # A copied run has its own.
        return found
    if isinstance(folder.location, str):
        from tiltyard.tasks import arrow

        start, mark, options = folder.location.partition("?")
        for address in (start, start.rpartition("/")[0]):
            store = S3Store.at(address + mark + options)
            if listing.name in store.entries():
                copy = local_copy(str(store), listing.name)
                for name in arrow.kept_parts(copy).values():
                    store.download(name, copy.with_name(name))
                return copy
    return listing
