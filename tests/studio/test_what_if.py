"""Recordings, and what is made of them: changed moments, the smallest change, and heat maps."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from tests.running import ROOT
from tests.toy_bundles import arena_bundle
from tests.toy_duels import BITE, ogre
from tiltyard import BadInput
from tiltyard.api.studio import explain
from tiltyard.api.subjects import open_subject
from tiltyard.envs.game.exploits import Exploits
from tiltyard.export.field import Bout
from tiltyard.runtime import Runtime
from tiltyard.studio.experience import Experience
from tiltyard.studio.fights import Fight
from tiltyard.studio.heat import heat_maps
from tiltyard.studio.recordings import Edit, Reel
from tiltyard.studio.redteam.trials import put_to_test
from tiltyard.studio.smallest_change import smallest_changes
from tiltyard.studio.sparring import Sparring
from tiltyard.studio.what_if import Sandbox


def duel(**options):
    """The ogre walks from 10 to 4, and bites three times."""
    subject = open_subject(
        ogre() / "bundle", {f"env.kwargs.options.{n}": one for n, one in options.items()}
    )[0]
    (recording,) = Sparring(subject, [Bout(0, {"start": 3})], recorded=True).play().recordings
    return subject, Fight(subject.monster, recording)


def test_every_decision_of_a_games_own_recording_is_made_again(tmp_path):
    subject, runtime = open_subject(arena_bundle())[0], Runtime(arena_bundle(), recording=tmp_path)
    npcs = [runtime.begin(level=level) for level in (1, 0.3, 0.7)]
    results = subject.field.play(runtime, subject.field.bouts(range(3)), npcs)
    recordings = Reel(next(tmp_path.iterdir())).fights()
    assert [one.outcome for one in recordings] == [one.outcome for one in results]
    for fight in (Fight(subject.monster, one) for one in recordings):
        assert (fight.moments().decided(subject.monster).actions == fight.actions).all()


def test_a_file_is_read_as_it_grows_and_when_it_is_replaced(tmp_path):
    text, reel = duel()[1].recording.text(), Reel(path := tmp_path / "fight.jsonl")
    lines = text.splitlines(keepends=True)
    path.write_text("".join(lines[:3]) + lines[3][:20])
    assert [(len(one.ticks), one.outcome) for one in reel.fights()] == [(2, None)]
    path.write_text(text + "\n" + text.replace("\n", "\r\n").strip())
    assert [one.text() for one in reel.fights()] == [text, text]
    path.write_text("".join([lines[0], "\0" * 999 + "\n", *lines[2:4], *[text] * 3]))
    assert ([len(one.ticks) for one in reel.fights()], reel.skipped) == ([2, 9, 9, 9], 1)
    path.write_text(text.replace('g": 1', 'g": 2'))
    with pytest.raises(BadInput, match="no recording of format 1"):
        reel.fights()


@pytest.mark.parametrize("options", [{}, {"saves": False}, {"edits": False}])
def test_an_edit_is_real_where_the_game_takes_it(options):
    subject, fight = duel(**options)
    nearer, is_real = Edit(feature="entity.distance", entity=0, value=1), "edits" not in options
    with closing(Sandbox(subject, fight, 2)) as sandbox:
        sandbox.edited([Edit(feature="self.health", value=1)])
        moment, pretended = sandbox.edited([nearer])
        assert (moment.states.own.tolist(), moment.states.entities.tolist()) == (
            [[18, 8]],
            [[1, 7, 3]],
        )
        assert (not pretended, moment.states.legal[0, BITE]) == (is_real, is_real)
        played = sandbox.played_on([nearer])
    assert (len(played.ticks), played.outcome) == (5 if is_real else 9, "won")
    with closing(Sandbox(subject, Fight(subject.monster, played), 4)) as sandbox:
        assert len(sandbox.played_on([]).ticks) == len(played.ticks)


def test_a_fight_that_the_game_now_plays_otherwise_is_not_played_on():
    subject, fight = duel()
    fight.recording.ticks[5].own[1] += 1
    with pytest.raises(BadInput, match="no longer plays"):
        Sandbox(subject, fight, 5).played_on([])


def test_the_smallest_change_is_to_the_edge_of_its_reach():
    subject, fight = duel()
    with closing(Sandbox(subject, fight, 3)) as sandbox:  # it is at 7, and the hero at 3
        found = smallest_changes(Experience(subject), sandbox, "Bite")
    edits = {(one["edits"][0]["feature"], one["edits"][0]["value"], one["size"]) for one in found}
    assert edits == {("self.x", 4, 0.25), ("entity.x", 6, 0.25), ("entity.distance", 1, 0.25)}


def test_the_arena_takes_edits_and_all_else_follows():
    subject = open_subject(arena_bundle())[0]
    (recording,) = Sparring(subject, subject.field.bouts([1]), recorded=True).play().recordings
    given = {
        "self.x": 11,
        "self.y": 0,
        "self.health": 0.25,
        "world.sunlight": 1,
        "self.stun_cooldown": 2,
    }
    edits = [Edit(feature=name, value=value) for name, value in (given | {"world.time": 9}).items()]
    edits += [Edit(feature=f"entity.{name}", entity=0, value=8) for name in "xy"]
    with closing(Sandbox(subject, Fight(subject.monster, recording), 1)) as sandbox:
        moment, pretended = sandbox.edited(edits)
    own = dict(zip(subject.atlas.own, moment.states.own[0].tolist(), strict=True))
    assert own.items() >= (given | {"self.room": 1, "world.altar_distance": 11}).items()
    assert moment.states.entities[0, 0] == pytest.approx(np.hypot(3, 8))
    assert [one.feature for one in pretended] == ["world.time"]


def test_heat_maps_by_hand():
    subject, fight = duel()
    fight.recording.outcome = "died"
    found = heat_maps(subject, [fight.recording] * 2)
    maps = {
        name: np.ravel(one)[8:21:2].tolist() for name, one in found["maps"].items()
    }  # x from 4 to 10
    assert maps == {"position": [6] + [2] * 6, "damage": [4] + [2] * 6, "deaths": [2] + [0] * 6}
    counts = np.array(found["intents"]["counts"])  # [distances, healths, intents]
    assert (counts.sum((0, 1)).tolist(), counts.sum((0, 2)).tolist()) == ([18, 0], [0, 0, 0, 8, 10])


def test_files_of_format_1_still_open(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/studio.tar.xz", tmp_path)
    subject = open_subject(ogre() / "bundle", {"env.kwargs.options.flaws": ["stun"]})[0]
    (recording,) = Reel(tmp_path / "stun-lock.jsonl").fights()
    assert (recording.outcome, Sandbox(subject, Fight(subject.monster, recording), 9).obstacle) == (
        "lost",
        None,
    )
    trial = put_to_test(
        subject, "hero", Exploits.read(tmp_path).listed, subject.field.bouts(range(4))
    )
    assert trial.won[:2].all()  # a tactic, and a network
    assert explain(ogre() / "bundle", str(tmp_path / "state.json"))["levels"][0]["held"]
