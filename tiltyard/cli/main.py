"""The program `tiltyard`: its commands, and the exit codes that their errors become."""

import atexit
import gc
import io
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from tiltyard.cli import aws, compare, data, games, releases, runs, shipping, studio
from tiltyard.core.errors import BadInput, RunFailed, Stopped
from tiltyard.core.options import naming_flags
from tiltyard.core.references import add_deferred_folders, defer_import_folder
from tiltyard.runs.paths import is_in_job_folder


class _Program(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Run any command, and turn its errors into a message and an exit code."""
        try:
            with naming_flags():
                return super().invoke(ctx)
        except BrokenPipeError:  # The reader has gone, as after `| head`, and Typer ends quietly.
            raise
        except (BadInput, RunFailed, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None
        except KeyboardInterrupt as error:
            code = error.exit_code if isinstance(error, Stopped) else 128 + signal.SIGINT
            raise typer.Exit(code) from None


app = typer.Typer(
    cls=_Program,
    help="Train agents on a Ray actor-learner loop.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(runs.train)
app.command()(runs.sweep)
app.command()(compare.compare)
app.command("eval")(runs.evaluate)
app.command()(shipping.export)
app.command("set")(runs.set_settings)
app.command()(runs.approve)
app.command()(runs.recipes)
app.command()(shipping.serve)
app.command()(releases.retrain)
app.command()(studio.studio)
app.command()(studio.explain)
app.command()(studio.redteam)
app.command()(studio.harden)

data.data.command("curate")(games.curate)
app.add_typer(data.data, name="data")
app.add_typer(games.rules, name="rules")
app.add_typer(games.species, name="species")
app.add_typer(games.game, name="game")
app.add_typer(games.lore, name="lore")
app.add_typer(games.families, name="families")
app.add_typer(shipping.bundle, name="bundle")
app.add_typer(releases.registry, name="registry")
app.add_typer(releases.release, name="release")
app.add_typer(aws.aws, name="aws")

# These open what somebody else may have made, and may be run from inside its folder.
_OPENING_COMMANDS = {
    *("approve", "bundle", "compare", "eval", "explain", "export", "families"),
    *("redteam", "registry", "release", "set", "studio"),
}


def main() -> None:
    """Set the process up for a command, and run it."""
    # As under `python -m`, the user's own modules are found in the folder that they are in.
    if str(Path.cwd()) not in sys.path:
        defer_import_folder(str(Path.cwd()))
    if not _OPENING_COMMANDS.intersection(sys.argv[1:2]):
        add_deferred_folders()
    # Scanning torch's objects takes a third of its import, and most of the exit.
    gc.set_threshold(10_000)
    atexit.register(_skip_last_collection)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # Lore need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="replace")
    if is_in_job_folder(Path.cwd()):
        _check_installation()
    app(prog_name="tiltyard")


def _skip_last_collection() -> None:
    if "ale_py" not in sys.modules:  # It prints a page about leaks if an emulator is never freed.
        gc.freeze()


def _check_installation() -> None:
    from importlib.metadata import distributions

    from tiltyard.cluster.stale_wheel import refuse_stale_wheel

    # Only the one that is running, and a submitted clone has none.
    for installed in distributions(name="tiltyard", path=[str(Path(__file__).parents[2])]):
        try:
            refuse_stale_wheel(installed, Path.cwd())
        except BadInput as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)
