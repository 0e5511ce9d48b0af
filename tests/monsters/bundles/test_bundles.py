import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import cli_here
from tests.toy_bundles import (
    altered,
    checked_out,
    ladder_bundle,
    on_the_ladder,
    own_key,
    released_registry,
    runtime_of,
    setup_of,
    tamperings,
)
from tests.toy_games import write_rules
from tiltyard.cli.main import app
from tiltyard.monsters.bundles.exporting import update_bundle
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.retraining import retrain
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import make_keys, read_signature, sign_text, signing_key
from tiltyard.monsters.runtime.bundle import RULES, Bundle
from tiltyard.monsters.runtime.runtime import Runtime
from tiltyard.training.keys import read_overrides


def test_it_has_every_file_signed_rules_and_the_scores_that_eval_gives():
    bundle = Bundle.read(path := ladder_bundle())
    assert set(bundle.manifest["files"]) == {
        *("model.onnx", "model.int8.onnx", "weights.safetensors"),
        *("monster.json", "game.yaml", "rules.yaml"),
    }
    assert RuleFile.read(path / "rules.yaml").identity().signer == bundle.summary()["signer"]
    small = onnx.load(path / "model.int8.onnx")
    assert onnx.TensorProto.INT8 in {one.data_type for one in small.graph.initializer}
    assert onnxruntime.InferenceSession(path / "model.int8.onnx").get_outputs()[0].name == "action"
    scores, played = bundle.manifest["scores"], json.loads(cli_here("eval", path, "--json"))
    assert (scores["success_rate"], scores["violation_rate"], scores["fallback_rate"]) == (1, 0, 0)
    assert played["mean_return"] == pytest.approx(scores["mean_return"])


def test_any_change_to_any_file_is_refused_at_load(tmp_path):
    (shutil.copytree(ladder_bundle(), tmp_path / "deep") / "origin/config.yaml").write_text(
        "seed: 1"
    )
    (shutil.copytree(ladder_bundle(), tmp_path / "more") / "origin/lore.yaml").touch()
    for path in (*tamperings(ladder_bundle(), tmp_path), tmp_path / "deep", tmp_path / "more"):
        with pytest.raises(tiltyard.BadInput, match=r"has been changed|is no bundle"):
            runtime_of(path)


def test_a_key_has_one_name_that_every_option_takes(tmp_path):
    bundle, other = ladder_bundle(), make_keys(tmp_path / "other")[1]
    name = re.search(r"Its public key is (\w+)\.", cli_here("bundle", "check", bundle))[1]
    assert name in cli_here("bundle", "check", bundle, "--trusted-key", name)
    assert name in cli_here("rules", "verify", bundle / "rules.yaml", "--key", name)
    assert read_overrides([f"rules.trusted_key={name}"]) == {"rules.trusted_key": name}
    with pytest.raises(tiltyard.BadInput, match=f"signed by {name}, which is not trusted"):
        Runtime(bundle, trusted_key=other)
    with pytest.raises(tiltyard.BadInput, match=f"signed by {name}, not by the trusted key"):
        RuleFile.read(bundle / "rules.yaml", other)
    blank = CliRunner().invoke(app, ["bundle", "check", str(bundle), "--trusted-key", ""])
    assert (blank.exit_code, "is no trusted key" in blank.output) == (2, True)
    secret = (tmp_path / "other.key").read_text()
    with pytest.raises(tiltyard.BadInput, match="is no trusted key") as refusal:
        Runtime(bundle, trusted_key=secret)
    assert secret.splitlines()[1][:8] not in str(refusal.value)
    with pytest.raises(tiltyard.BadInput, match="True or False"):
        Runtime(bundle, any_signer="false")


def test_rules_that_were_changed_after_signing_are_not_signed_anew(tmp_path):
    bundle, out = ladder_bundle(), tmp_path / "out"
    run = shutil.copytree(bundle / "origin", tmp_path / "run")  # its rules are signed
    changed = (rules := run / "rules.yaml").read_text().replace("0.8", "0.9")
    rules.write_text(changed)
    cause = f"changed since it was signed by {own_key()}"
    with pytest.raises(tiltyard.BadInput, match=cause):
        update_bundle(bundle, rules, out, None, None, force=True)
    for text, refusal in (
        (changed, cause),
        (read_signature(changed).body, "lost the signature"),
        (sign_text(changed, signing_key(make_keys(tmp_path / "other")[0])), "lost the signature"),
    ):
        rules.write_text(text)
        with pytest.warns(match="trained under"), pytest.raises(tiltyard.BadInput, match=refusal):
            tiltyard.export_model(run, out, format="onnx")
    assert not out.exists()


def test_a_bundle_gets_a_new_key_only_if_its_old_one_is_named(tmp_path):
    theirs, their_name = make_keys(tmp_path / "theirs")
    swapped, out = altered(ladder_bundle(), tmp_path / "swapped", key=theirs), tmp_path / "out"
    update = ["bundle", "update", swapped, "--rules", swapped / "rules.yaml", "--out", out]
    for options, cause in (
        ([], f"not by your key {own_key()}, so nothing was signed"),
        (["--force"], "nothing was signed"),
        (["--trusted-key", own_key()], "which is not trusted"),
        (["--trusted-key", ""], "is no trusted key"),
    ):
        result = CliRunner().invoke(app, [*map(str, update), *options])
        assert (result.exit_code, cause in result.output, out.exists()) == (2, True, False)
    cli_here(*update, "eval.episodes=1", "--trusted-key", their_name)
    assert Bundle.read(out).signer.hex() == own_key()


def test_retrain_believes_a_bundles_signature_and_not_its_entry(tmp_path):
    swapped = altered(ladder_bundle(), tmp_path / "swapped", key=make_keys(tmp_path / "theirs")[0])
    entry = register(registry := ModelRegistry(tmp_path / "registry"), swapped)
    stored = f"versions/climber/{entry['id']}.json"
    registry.store.write_json(stored, entry | {"signer": own_key()})
    with pytest.raises(tiltyard.BadInput, match="which is not trusted"):
        retrain(registry, "climber", "unread", None, out=None, key=None, local=True, force=False)


def test_export_signs_no_new_rules_that_the_check_rejects(tmp_path):
    """`arena_bundle` shows that those of its training are exported, with a warning."""
    rules = write_rules(tmp_path, {"when": "world.wind > 50", "never": "Jump"})
    run, out = ladder_bundle() / "origin", tmp_path / "out"
    keys = {"rules.file": rules, "eval.episodes": 1}
    with pytest.raises(tiltyard.BadInput, match=r"(?s)never fires.*Nothing was exported"):
        tiltyard.export_model(run, out, keys, format="onnx")
    assert not out.exists()
    Path(rules).write_text(sign_text(Path(rules).read_text(), signing_key(None)))
    assert (
        b"wind > 50"
        in Bundle.read(tiltyard.export_model(run, out, keys, format="onnx")).files[RULES]
    )


def test_a_registry_that_git_converted_gives_the_bundles_that_were_stored(tmp_path):
    stored, key = released_registry(tmp_path)
    registry = ModelRegistry(checked_out(stored, tmp_path / "clone"))
    entry = registry.find("climber@ddb5")
    assert b"\r\n" in (tmp_path / "clone/files/climber" / entry["id"] / "rules.yaml").read_bytes()
    assert list(registry.files(entry)) == list(ModelRegistry(stored).files(entry))
    assert entry["signer"] == key


def test_new_rules_make_a_signed_child_that_obeys_them_with_the_same_weights(tmp_path):
    old = Bundle.read(shutil.copytree(ladder_bundle(), tmp_path / "climber"))
    rules = write_rules(tmp_path, {"never": "Jump"}, {"when": "world.wind > 0.5", "prefer": "Down"})
    found = json.loads(cli_here("bundle", "update", old.path, "--rules", rules, "--json"))
    new = Bundle.read(tmp_path / "climber-rules-110", old.signer)
    assert (found["parent"], new.files["weights.safetensors"]) == (
        old.id,
        old.files["weights.safetensors"],
    )
    assert found["scores"]["success_rate"] < 0.7 < found["parent_scores"]["success_rate"]
    runtime = runtime_of(new.path)
    calm, windy = runtime.act({runtime.begin(): on_the_ladder(wind=one) for one in (0, 1)}).values()
    assert ("Jump" in calm, windy) == (False, "Rest/Sit/Down")
    assert "It misses a target: success_rate" in cli_here("bundle", "check", new.path)


def test_an_update_that_cannot_be_made_leaves_nothing(tmp_path):
    with pytest.raises(tiltyard.BadInput, match="unknown action 'Fly'"):
        update_bundle(
            ladder_bundle(), write_rules(tmp_path, {"never": "Fly"}), tmp_path / "out", None, None
        )
    copy = shutil.copytree(
        ladder_bundle(), tmp_path / "copy", ignore=shutil.ignore_patterns("origin")
    )
    with pytest.raises(tiltyard.BadInput, match="players' copy"):
        update_bundle(copy, write_rules(tmp_path, {"never": "Up"}), tmp_path / "out", None, None)
    assert not (tmp_path / "out").exists()


def test_drift_stays_under_one_for_its_own_fights_and_not_for_others():
    def drifted(**keys):
        fights, setup = [], setup_of(ladder_bundle(), **keys)
        setup.play(
            runtime_of(ladder_bundle(), telemetry=fights.append), setup.fight_specs(range(100))
        )
        return np.mean([one["drift"] > 1 for one in fights])

    assert (
        drifted() < 0.05,
        drifted(**{"env.kwargs.settings": {"birds": 40, "top": 20}}) > 0.9,
    ) == (True, True)
