"""The commands `export`, `bundle` and `serve`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from tiltyard.cli.conventions import (
    Fields,
    JsonOption,
    OutOption,
    OverridesArgument,
    RunArgument,
    SignAnywayOption,
    TrustedKeyOption,
    reserve_stdout,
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
_MAX_BYTES = 2**22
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
            help="Also ml-agents or rllib. A language model is huggingface.  [default: onnx]",
        ),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Write a whole model, not an adapter.")
    ] = False,
    checkpoint: Annotated[
        str, typer.Option(metavar="best|last", help="Which weights to use.")
    ] = "best",
    key: KeyOption = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which policy, if the run has several.")
    ] = None,
) -> None:
    """Write a policy as ONNX, a monster as a bundle, or a language model for transformers."""
    from tiltyard.runs.store import list_entries
    from tiltyard.training.stored import export_model

    path = export_model(
        run, out, overrides, format=form, merge=merge, checkpoint=checkpoint, key=key, policy=policy
    )
    files = list_entries(path)
    print(_describe_export(path, files))
    if "manifest.json" in files:
        check_bundle(str(path))


@bundle.command("check")
def check_bundle(
    path: _BundleArgument,
    trusted_key: TrustedKeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a bundle's signature and hashes, and describe it."""
    from tiltyard.monsters.rules.signing import trusted_bytes
    from tiltyard.monsters.runtime.bundle import Bundle
    from tiltyard.runs.store import local_folder

    key = None if trusted_key is None else trusted_bytes(trusted_key)
    result = Bundle.read(local_folder(path), key).summary()
    show(result, as_json, _bundle_lines(result))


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
    force: SignAnywayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make, sign and evaluate a bundle with new rules, without training."""
    with reserve_stdout(as_json):
        from tiltyard.monsters.bundles import exporting

        result = exporting.update_bundle(path, rules, out, key, overrides, force, trusted_key)
    show(result, as_json, [f"Wrote a bundle to {result['path']}.", *_bundle_lines(result)])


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
    most_bytes: Annotated[
        int, typer.Option(metavar="N", help="The largest request, in bytes.")
    ] = _MAX_BYTES,
    trusted_key: TrustedKeyOption = None,
    any_signer: Annotated[
        bool, typer.Option("--any-signer", help="Serve a bundle whoever signed it.")
    ] = False,
) -> None:
    """Serve a model over HTTP with Ray Serve, until interrupted."""
    from tiltyard.integrations.serve import application

    options = {"source": source, "batch": batch, "most_bytes": most_bytes}
    options |= {"trusted_key": trusted_key, "any_signer": any_signer}
    config = application.ServeConfig.read(options, "")
    application.serve(config, host, port, lambda line: print(line, flush=True))


def _bundle_lines(result: Fields) -> Iterator[str]:
    yield (
        f"{result['id']} is the {result['species']} of {result['game']}, under the rules of "
        f"version {result['rules']['version']}.\nIts public key is {result['public_key']}."
    )
    yield from score_lines(result)


def score_lines(result: Fields) -> Iterator[str]:
    """Yield a version's scores beside its parent's, and the targets that it misses."""
    from tiltyard.runs.targets import missed_targets

    scores, before = result["scores"], result.get("parent_scores", {})
    if scores.get("episodes"):
        yield f"Over {scores['episodes']:,} held-out episodes:"
    for name in (name for name in _SCORES if scores.get(name) is not None):
        earlier = "" if before.get(name) is None else f"   (its parent: {before[name]:.3f})"
        yield f"  {name:<20} {scores[name]:>7.3f}{earlier}"
    for target in missed_targets(result.get("targets", {}), scores):
        yield f"It misses a target: {target}."


def _describe_export(path: object, files: set[str]) -> str:
    kinds = {
        "manifest.json": ("a bundle", "tiltyard.runtime and the engines' cores"),
        "model.onnx": ("model.onnx", "ONNX Runtime or Unity. It acts as the policy does"),
        "adapter_config.json": ("an adapter", "peft.AutoPeftModelForCausalLM"),
        "config.json": ("a model", "transformers.AutoModelForCausalLM"),
    }
    written = (kinds[name] for name in kinds if name in files)
    what, reader = next(written, ("an RLModule", "RLModule.from_checkpoint"))
    return f"Wrote {what} to {path}, for {reader}."
