"""The shipped recipes, and the models and tasks that they name. Stored runs name these modules."""

from pathlib import Path


def shipped_recipes() -> dict[str, Path]:
    """Return each shipped recipe's file by its name. The benchmarks' come last."""
    paths = Path(__file__).parent.glob("*.yaml")
    ordered = sorted(paths, key=lambda path: (path.stem.startswith("bench"), path.stem))
    return {path.stem: path for path in ordered}
