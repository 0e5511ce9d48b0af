"""The commands `export`, `bundle` and `serve`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import (
    JsonOption,
    OutOption,
    OverridesArgument,
    RunArgument,
    exit_codes,
    show,
)

bundle = typer.Typer(help="Check a monster's bundle, or give it other rules.", no_args_is_help=True)

_BundleArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE", help="A folder, or its s3:// address.")
]
KeyOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="The key that signs a bundle.  [default: ~/.config/tiltyard/signing.key]",
    ),
]
_TrustedKeyOption = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Refuse any other signer: a .pub file, or 64 hex digits."),
]
_SCORES = (
    *("success_rate", "drifted_success_rate", "violation_rate", "compliance", "lore_adherence"),
    *("time_to_kill", "fallback_rate", "int8_agreement", "similarity", "mean_return"),
)


def export(
    run: RunArgument,
    out: OutOption,
    overrides: OverridesArgument = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="huggingface, or for a control policy onnx, ml-agents or rllib.",
        ),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Write a whole model, not an adapter.")
    ] = False,
    checkpoint: Annotated[
        str, typer.Option(metavar="best|last", help="Which weights to use.")
    ] = "best",
    key: KeyOption = None,
) -> None:
    """Write a policy as ONNX, a monster as a bundle, or a language model for transformers."""
    with exit_codes():
        from tiltyard.runs.store import list_entries
        from tiltyard.training.stored import export_model

        how: dict[str, Any] = {"format": form, "merge": merge, "checkpoint": checkpoint, "key": key}
        path = export_model(run, out, overrides, **how)
        print(_exported(path, list_entries(path)))
        if "manifest.json" in list_entries(path):
            check_bundle(str(path))


@bundle.command("check")
def check_bundle(
    path: _BundleArgument,
    trusted_key: _TrustedKeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a bundle's signature and hashes, and describe it."""
    with exit_codes():
        from tiltyard.monsters.rules.signing import trusted_bytes
        from tiltyard.monsters.runtime.bundle import Bundle
        from tiltyard.runs.store import local_folder

        key = None if trusted_key is None else trusted_bytes(trusted_key)
        found = Bundle.read(local_folder(path), key).summary()
    show(found, as_json, _bundle_lines(found))


@bundle.command("update")
def update_bundle(
    path: _BundleArgument,
    rules: Annotated[str, typer.Option(metavar="FILE", help="The new rules.")],
    overrides: OverridesArgument = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="[default: BUNDLE-rules-VERSION]")
    ] = None,
    key: KeyOption = None,
    trusted_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The key that signed BUNDLE.  [default: the signing key]"),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Sign rules that have problems.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make, sign and evaluate a bundle with new rules, without training."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.monsters.bundles import exporting

        found = exporting.update_bundle(path, rules, out, key, overrides, force, trusted_key)
    show(found, as_json, [f"Wrote a bundle to {found['path']}.", *_bundle_lines(found)])


def serve(
    source: Annotated[
        str,
        typer.Argument(metavar="BUNDLE_OR_RUN", help="A bundle, a run, or a store of families."),
    ],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs TILTYARD_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free port.")] = 8000,
    batch: Annotated[int, typer.Option(metavar="N", help="The most requests in a batch.")] = 32,
    most_bytes: Annotated[int, typer.Option(metavar="N", help="The largest request, in bytes.")] = 2
    ** 22,
    trusted_key: _TrustedKeyOption = None,
    any_signer: Annotated[
        bool, typer.Option("--any-signer", help="Serve a bundle whoever signed it.")
    ] = False,
) -> None:
    """Serve a model over HTTP with Ray Serve, until interrupted."""
    with exit_codes():
        from tiltyard.integrations.serve import application

        given = {"source": source, "batch": batch, "most_bytes": most_bytes}
        given |= {"trusted_key": trusted_key, "any_signer": any_signer}
        config = application.ServeConfig.read(given, "")
        application.serve(config, host, port, lambda line: print(line, flush=True))


def _bundle_lines(found: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"{found['id']} is the {found['species']} of {found['game']}, under the rules of version "
        f"{found['rules']['version']}.\nIts public key is {found['public_key']}."
    )
    yield from score_lines(found)


def score_lines(found: Mapping[str, Any]) -> Iterator[str]:
    """Yield a version's scores beside its parent's, and the targets that it misses."""
    from tiltyard.runs.targets import missed_targets

    scores, before = found["scores"], found.get("parent_scores", {})
    if scores.get("episodes"):
        yield f"Over {scores['episodes']:,} held-out episodes:"
    for name in (name for name in _SCORES if scores.get(name) is not None):
        earlier = "" if before.get(name) is None else f"   (its parent: {before[name]:.3f})"
        yield f"  {name:<20} {scores[name]:>7.3f}{earlier}"
    yield from (
        f"It misses a target: {item}." for item in missed_targets(found.get("targets", {}), scores)
    )


def _exported(path: object, files: set[str]) -> str:
    kinds = {
        "manifest.json": ("a bundle", "tiltyard.runtime and the engines' cores"),
        "model.onnx": ("model.onnx", "ONNX Runtime or Unity. It acts as the policy does"),
        "adapter_config.json": ("an adapter", "peft.AutoPeftModelForCausalLM"),
        "config.json": ("a model", "transformers.AutoModelForCausalLM"),
    }
    found = (kinds[name] for name in kinds if name in files)
    what, reader = next(found, ("an RLModule", "RLModule.from_checkpoint"))
    return f"Wrote {what} to {path}, for {reader}."
