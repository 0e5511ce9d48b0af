"""What the runtimes load and what they refuse: keys, releases, players and line endings."""

import json
import shutil

import pytest

from benchmarks.replay import Call, Recorder, replay
from tests.toy_bundles import altered, checked_out, ladder_bundle, own_key, released_registry
from tiltyard import BadInput
from tiltyard.monsters.rules.signing import signing_key
from tiltyard.monsters.runtime.bundle import GIT_ATTRIBUTES, Bundle, sign_bundle
from tiltyard.monsters.runtime.difficulty import Player
from tiltyard.monsters.runtime.runtime import Runtime

NO_IDS = ("", "  ", "n/a", "N/A", "0" * 32, "00000000-0000-0000-0000-000000000000")


def in_python(key, any_signer, folder, *player):
    try:
        runtime = Runtime(trusted_key=key, any_signer=any_signer)
        (runtime.follow if player else runtime.load)(folder, *player)
    except BadInput as error:
        return f"refused {error}"
    return f"has {runtime.id}"


@pytest.fixture(params=["Python", "C++", "C", "C#"])
def outcomes(request, cores):
    """Loads each (key, any_signer, folder), or with a player too follows it, in one runtime."""

    def in_core(*attempts):
        recorder = Recorder()
        for key, any_signer, folder, *player in attempts:
            recorder.note(Call.trust, key, int(any_signer))
            recorder.note(Call.follow if player else Call.load, folder, *player)
        return replay(cores(request.param), recorder)

    if request.param == "Python":
        return lambda *attempts: [in_python(*one) for one in attempts]
    return in_core


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A channel of 0.1.0, the bundle that it gives to robin, and its key."""
    registry, key = released_registry(tmp_path_factory.mktemp("released"))
    (runtime := Runtime(trusted_key=key)).follow(channel := registry / "releases/climber", "robin")
    return channel, channel / "bundles" / runtime.id, key


def test_a_load_needs_a_key_unless_any_signer_will_do_and_following_always_does(outcomes, released):
    channel, bundle, key = released
    for said in outcomes(("", False, bundle), (" \n", False, bundle)):
        assert said.startswith("refused Loading a bundle needs a trusted key")
    *loaded, refused = outcomes(
        (key, False, bundle),
        (f" {key.upper()}\r\n", False, channel, "robin"),  # as it might be pasted
        ("", True, ladder_bundle()),
        ("", True, bundle),
        ("", True, channel, "robin"),
    )
    ours, theirs = f"has {Bundle.read(ladder_bundle()).id}", f"has {bundle.name}"
    assert loaded == [theirs, theirs, ours, theirs]
    assert refused.startswith("refused Following a release needs a trusted key")


def test_a_key_holds_even_beside_any_signer_and_the_refusal_names_both_keys(outcomes, released):
    channel, bundle, key = released
    _, *refused = outcomes(
        ("", True, bundle),  # which a core then has, when it is told to follow
        (own_key(), True, channel, "robin"),
        (own_key(), True, bundle),
    )
    cause = f"is signed by {key}, which is not trusted. The trusted key is {own_key()}."
    assert [one.endswith(cause) for one in refused] == [True, True]


def test_a_malformed_key_is_refused_even_beside_any_signer(outcomes, released):
    channel, bundle, key = released
    keys = key[:32], key[1:], key + "0", key + "00", "g" + key[1:], "0" * 64, "missing.pub"
    ways = (bundle,), (channel, "robin")
    for said in outcomes(*((one, True, *way) for one in keys for way in ways)):
        assert said.startswith("refused")
        assert "the 64 hex digits that `tiltyard bundle check` prints" in said


def test_a_release_cannot_point_at_anything_but_a_trusted_bundle_of_its_channel(outcomes, tmp_path):
    registry, key = released_registry(tmp_path)
    channel, stranger = registry / "releases/climber", Bundle.read(ladder_bundle())
    release = json.loads((channel / "release.json").read_text()) | {"percent": 0}
    stranger.copy_to(channel / "bundles" / stranger.id)
    shutil.copytree(channel / "bundles" / release["stable"], channel / "bundles" / ("a" * 12))
    cases = [
        ({}, f"has {release['stable']}"),
        ({"stable": stranger.id}, "not trusted"),
        ({"stable": "a" * 12}, "bundle"),  # the folder holds another one
        ({"stable": f"../../../files/climber/{release['stable']}"}, "damaged"),
        ({"stable": release["stable"] + "0"}, "damaged"),
        ({"percent": 101}, "damaged"),
        ({"percent": -1}, "damaged"),
        ({"salt": None}, "damaged"),
        ({"label": [1]}, "damaged"),
    ]
    for number, (change, _) in enumerate(cases):
        (copy := registry / f"releases/{number}").mkdir()
        (copy / "bundles").symlink_to(channel / "bundles")
        (copy / "release.json").write_text(json.dumps(release | change))
    said = outcomes(*((key, False, registry / f"releases/{n}", "robin") for n in range(len(cases))))
    for one, (change, cause) in zip(said, cases, strict=True):
        assert (cause in one, one.startswith("refused")) == (True, bool(change)), one


def test_an_id_that_many_players_would_share_chooses_no_arm(outcomes, released):
    channel, _, key = released
    *refused, loaded = outcomes(*((key, False, channel, one) for one in (*NO_IDS, "0")))
    assert all("needs the player's own id" in one for one in refused)
    assert loaded.startswith("has ")


def test_a_fight_is_logged_for_its_player_or_else_for_the_one_who_follows(core, released):
    channel, bundle, key = released
    runtime = Recorder(key)
    runtime.follow(channel, "1")
    runtime.end(runtime.begin(), "left")
    for name in ("n/a", "0"):
        runtime.note(Call.player, name)
        runtime.end(runtime.begin(Player(name)), "left")
    runtime.load(bundle)
    for name in NO_IDS:
        runtime.note(Call.player, name)
        runtime.end(runtime.begin(Player(name)), "left")
    fought = (line.partition("fought ")[2] for line in replay(core, runtime))
    theirs = map(json.loads, filter(None, fought))
    zero, one = "5feceb66ffc86f38", "6b86b273ff34fce1"  # the hashes of those ids
    expected = [one, one, zero, *[None] * len(NO_IDS)]
    assert [[own["player"] for own in lines] for lines in (runtime.fights, theirs)] == [
        expected
    ] * 2


@pytest.fixture(scope="module")
def clones(tmp_path_factory):
    """A repository as it is checked out on Windows, and on Linux."""
    folder = tmp_path_factory.mktemp("git")
    key = released_registry(source := folder / "source")[1]
    shutil.copytree(ladder_bundle(), source / "exported")
    # Neither is protected. The first has a file with Windows's line endings, the second with both.
    for name, count in (("windows", -1), ("mixed", 2)):
        path = altered(ladder_bundle(), source / name)
        rules, facts = (path / "rules.yaml").read_bytes(), Bundle.read(path).manifest
        (path / "rules.yaml").write_bytes(rules.replace(b"\n", b"\r\n", count))
        for file in path.glob("manifest.*"):
            file.unlink()
        sign_bundle(path, facts, signing_key(None))
        (path / GIT_ATTRIBUTES).unlink()
    windows = checked_out(source, folder / "windows")
    shutil.rmtree(source / ".git")
    return source, windows, checked_out(source, folder / "linux", autocrlf="false"), key


def test_git_leaves_an_exported_bundle_as_it_is(clones):
    source, windows, *_ = clones
    files = [path.relative_to(source) for path in (source / "exported").rglob("*.*")]
    assert [(windows / one).read_bytes() for one in files] == [
        (source / one).read_bytes() for one in files
    ]


def test_a_bundle_or_a_channel_whose_line_endings_git_converted_loads(outcomes, clones):
    source, windows, linux, key = clones
    assert all(b"\r\n" in path.read_bytes() for path in windows.glob("registry/**/manifest.json"))
    assert b"\r\n" not in (linux / "windows/rules.yaml").read_bytes()
    ways = [
        (own_key(), "exported"),
        (own_key(), "windows"),
        (key, "registry/files/climber/ddb53bec6205"),
        (key, "registry/releases/climber", "robin"),
    ]
    places = source, windows, linux
    said = outcomes(
        *((k, False, place / name, *player) for place in places for k, name, *player in ways)
    )
    assert (said, {one.split()[0] for one in said}) == (said[:4] * 3, {"has"})


def test_a_conversion_that_cannot_be_undone_is_named_as_the_cause(outcomes, clones):
    (said,) = outcomes((own_key(), False, clones[1] / "mixed"))
    assert "have been converted, as git does, and rules.yaml cannot be restored" in said
