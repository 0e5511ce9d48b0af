"""The recipes that come with Tiltyard."""

from pathlib import Path


def shipped_recipes() -> dict[str, Path]:
    paths = sorted(Path(__file__).parent.glob("*.yaml"), key=lambda path: path.stem)
    # The benchmarks' workloads come last: few users want them.
    return {
        path.stem: path for path in sorted(paths, key=lambda path: path.stem.startswith("bench"))
    }


def summary(path: Path) -> str:
    """A recipe opens with one line of comment that says what it is for."""
    return path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
