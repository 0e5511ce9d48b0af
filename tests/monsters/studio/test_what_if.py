"""Recordings, and what is made of them: changed moments, the smallest change, and heat maps."""

import shutil
from contextlib import closing
from itertools import count
from operator import itemgetter

import numpy as np
import pytest

from tests.running import ROOT
from tests.toy_bundles import altered, arena_bundle, runtime_of
from tests.toy_duels import BITE, Corridor, ogre
from tiltyard import BadInput, GameState
from tiltyard.monsters.bundles.game_setup import FightSpec
from tiltyard.monsters.game.exploits import ExploitFile
from tiltyard.monsters.playtest.recordings import RecordingFile, StateEdit
from tiltyard.monsters.playtest.simulation import Simulation, load_monster
from tiltyard.monsters.redteam.playing import play_exploits
from tiltyard.monsters.studio.explanation import explain_state
from tiltyard.monsters.studio.fights import ReplayedFight
from tiltyard.monsters.studio.reference import ReferenceData
from tiltyard.monsters.studio.routes.fights import heat_maps
from tiltyard.monsters.studio.what_if import Sandbox, smallest_changes


class Crowd(Corridor):
    """Two more heroes look on. The game lists those who live, the nearest first."""

    def reset(self, fights, seeds, settings):
        super().reset(fights, seeds, settings)
        self.others = np.array([[8.0, 9], [1, 15]])  # Each has an x and a health.

    def _heroes(self):
        heroes = [np.array([self.fights["x"][0, 1], self.fights["health"][0, 1]]), *self.others]
        living = (one for one in heroes if one[1] > 0)
        return sorted(living, key=lambda one: abs(one[0] - self.fights["x"][0, 0]))

    def state(self, side):
        own = super().state(side).own
        seen = np.array([[abs(x - own[0, 1]), x, health] for x, health in self._heroes()])
        return GameState(own, seen, np.array([len(seen)]))

    def edit(self, fight, side, entity, feature, value):
        if entity < 0:
            return super().edit(fight, side, entity, feature, value)
        self._heroes()[entity][["entity.x", "entity.health"].index(feature)] = value
        return True


def edit(feature, value, entity=-1):
    return StateEdit(feature=feature, value=value, entity=entity)


def duel(game="tests.toy_duels:Corridor", checked=False, **options):
    """The ogre walks from 10 to 4, and bites three times."""
    keys = {f"env.kwargs.options.{n}": one for n, one in options.items()}
    loaded = load_monster(ogre() / "bundle", keys | {"env.kwargs.game": game})
    if not checked:  # The checks of a game's seeds and saves take a moment.
        loaded.replay_breach, loaded.can_restore = None, True
    (recording,) = Simulation(loaded, [FightSpec(0, {"start": 3})], recorded=True).play().recordings
    return loaded, ReplayedFight(loaded.monster, recording)


def test_every_decision_of_a_games_own_recording_is_made_again(tmp_path):
    loaded, runtime = (
        load_monster(arena_bundle()),
        runtime_of(arena_bundle(), recording=tmp_path),
    )
    npcs = [runtime.begin(level=level) for level in (1, 0.3, 0.7)]
    results = loaded.setup.play(runtime, loaded.setup.fight_specs(range(3)), npcs)
    recordings = RecordingFile(next(tmp_path.iterdir())).fights()
    assert [one.outcome for one in recordings] == [one.outcome for one in results]
    for fight in (ReplayedFight(loaded.monster, one) for one in recordings):
        assert (fight.inputs().decide(loaded.monster).actions == fight.actions).all()


def test_a_file_is_read_as_it_grows_and_when_it_is_replaced(tmp_path):
    text, file = duel()[1].recording.to_jsonl(), RecordingFile(path := tmp_path / "fight.jsonl")
    lines = text.splitlines(keepends=True)
    path.write_text("".join(lines[:3]) + lines[3][:20])
    assert [(len(one.ticks), one.outcome) for one in file.fights()] == [(2, None)]
    path.write_text(text + "\n" + text.replace("\n", "\r\n").strip())
    assert [one.to_jsonl() for one in file.fights()] == [text, text]
    path.write_text("".join([lines[0], "\0" * 999 + "\n", *lines[2:4], *[text] * 3]))
    assert ([len(one.ticks) for one in file.fights()], file.skipped) == ([2, 9, 9, 9], 1)
    path.write_text(text.replace('g": 1', 'g": 2'))
    with pytest.raises(BadInput, match="not a recording of format 1"):
        file.fights()


@pytest.mark.parametrize("options", [{}, {"saves": False}, {"edits": False}])
def test_an_edit_is_real_where_the_game_takes_it(options):
    loaded, fight = duel(**options)
    is_real = "edits" not in options
    with closing(Sandbox(loaded, fight, 2)) as sandbox:
        sandbox.try_edits([edit("self.health", 1)])
        sandbox.apply([edit("entity.distance", 1, 0)])
        sandbox.try_edits([edit("self.x", 0)])
        seen = sandbox.try_edits([]).observed
        assert (seen.own.tolist(), seen.entities.tolist()) == ([[18, 8]], [[1, 7, 3]])
        assert (not sandbox.state.pretended, seen.legal[0, BITE]) == (is_real, is_real)
        played = sandbox.play_on()
    assert (len(played.ticks), played.outcome) == (5 if is_real else 9, "won")
    assert ("entity.x was only pretended" in played.info.note) != is_real
    with closing(Sandbox(loaded, ReplayedFight(loaded.monster, played), 2)) as sandbox:
        assert sandbox.try_edits([edit("self.health", 9)]).observed.entities.tolist() == [[1, 7, 3]]
    with closing(Sandbox(loaded, ReplayedFight(loaded.monster, played), 4)) as sandbox:
        assert len(sandbox.play_on().ticks) == len(played.ticks)


@pytest.mark.parametrize("is_real", [True, False])
def test_a_distance_is_measured_from_where_both_stand_after_earlier_edits(is_real):
    with closing(Sandbox(*duel(edits=is_real), 2)) as sandbox:  # It is at 8, and the hero at 3.
        for moved, x in ((edit("self.x", 1), 3), (edit("entity.x", 12, 0), 10)):
            state = sandbox.try_edits([moved, edit("entity.distance", 2, 0)])
            assert state.observed.entities.tolist() == [[2, x, 3]]


def test_an_edit_stays_with_its_entity_when_the_game_reorders_them_or_one_dies():
    loaded, fight = duel(f"{__name__}:Crowd")
    loaded.can_restore = False  # Its saves lack the onlookers.
    with closing(Sandbox(loaded, fight, 0)) as sandbox:  # It is at 10, and they at 8, 3 and 1.
        state = sandbox.try_edits([edit("entity.x", 0, 0), edit("entity.health", 5, 0)])
        assert state.observed.entities[:, 1:].tolist() == [[3, 3], [1, 15], [0, 5]]
        killed = [edit("entity.health", 0, 0), edit("entity.x", 5, 0), edit("entity.x", 2, 2)]
        sandbox.apply(killed)
        assert sandbox.state.observed.entities[:, 1:].tolist() == [[3, 3], [2, 15]]
        assert sandbox.state.rows.tolist() == [-1, 0, 1]
    ids = [one["ids"] for one in fight.frames(loaded.layout, 0)]
    assert (ids[0], ids[-1]) == ([0, 1, 2], [1, 2, 0])


def test_in_the_arena_ids_follow_units_and_ranks_are_those_of_the_features():
    loaded, units = load_monster(arena_bundle()), []
    spec = FightSpec(3, loaded.setup.fight_specs([3])[0].settings | {"players": 4, "might": 0.1})

    def note_who_is_seen(played, _):
        own = played.game.game.units[0]
        units.append(np.flatnonzero((own["health"] > 0) & (own["hidden"] == 0))[1:].tolist())
        if played.ticks[0] == 30:
            own["health"][1] = 0  # the first in the game's list
            units[-1].remove(1)

    def stop_early(played):
        played.active &= played.ticks < 80

    played = Simulation(loaded, [spec], recorded=True).play(note_who_is_seen, stop_early)
    fight = ReplayedFight(loaded.monster, played.recordings[0])
    frames = fight.frames(loaded.layout, 0)
    pairs = {
        pair
        for one, own in zip(frames, units, strict=True)
        for pair in zip(one["ids"], own, strict=True)
    }
    assert len(pairs) == len(dict(pairs)) >= 4
    slots = loaded.monster.encoder.slots(fight.inputs().decide(loaded.monster).features)
    for frame, seen in zip(frames, slots, strict=True):
        assert np.allclose(seen[np.subtract(frame["ranks"], 1), 1:], frame["entities"])


def test_a_fight_that_the_game_now_plays_otherwise_is_not_played_on():
    loaded, fight = duel()
    fight.recording.ticks[5].own[1] += 1
    with pytest.raises(BadInput, match="no longer plays"):
        Sandbox(loaded, fight, 5).play_on()


class Forgetful(Corridor):
    def restore(self, fight, saved):
        health = self.fights["health"].copy()
        super().restore(fight, saved)
        self.fights["health"] = health


class Unseeded(Corridor):
    resets = count()

    def reset(self, fights, seeds, settings):
        super().reset(fights, seeds, settings)
        self.fights["health"][fights, 0] -= next(self.resets) / 100


def test_a_game_that_fails_its_checks_gives_no_wrong_what_if():
    with closing(Sandbox(*duel(f"{__name__}:Forgetful", checked=True), 2)) as sandbox:
        sandbox.try_edits([edit("self.health", 1)])
        assert sandbox.try_edits([edit("self.x", 9)]).observed.own.tolist() == [[18, 9]]
    assert (
        "does not replay a fight"
        in Sandbox(*duel(f"{__name__}:Unseeded", checked=True), 2).obstacle
    )


def test_the_smallest_change_is_to_the_edge_of_its_reach():
    loaded, fight = duel()
    with closing(Sandbox(loaded, fight, 3)) as sandbox:  # it is at 7, and the hero at 3
        found = smallest_changes(ReferenceData(loaded), sandbox, "Bite")["changes"]
    edits = {(one["edits"][0]["feature"], one["edits"][0]["value"], one["size"]) for one in found}
    assert edits == {("self.x", 4, 0.25), ("entity.x", 6, 0.25), ("entity.distance", 1, 0.25)}


def test_the_smallest_change_starts_from_the_users_edits():
    loaded, fight = duel()
    reference = ReferenceData(loaded)
    with closing(Sandbox(loaded, fight, 3)) as sandbox:
        sandbox.apply([edit("self.x", 6)])
        found = smallest_changes(reference, sandbox, "Bite")["changes"]
        edits = {itemgetter("feature", "before", "value")(one["edits"][0]) for one in found}
        assert edits == {("self.x", 6, 4), ("entity.x", 3, 5), ("entity.distance", 3, 1)}
        sandbox.apply([edit("self.x", 4)])
        assert smallest_changes(reference, sandbox, "Bite") == {"already": True, "changes": []}


def test_a_smallest_change_of_a_capped_feature_is_a_change(tmp_path):
    """Just after a leap its cooldown is nearly 7 s, and shown as 5. At 5 it may not pounce on."""

    def know_every_state(described, _):
        described["bounds"] = described["ranges"]

    loaded = load_monster(altered(arena_bundle(), tmp_path / "bundle", know_every_state))
    leap, walk = map(loaded.actions.index, ("Ambush/Pounce/Leap", "Burst/MeleeCombo/Approach"))

    def leap_when_it_can(played, asked):
        asked[:, 0] = leap if played.game.legal(0)[0, leap] else walk
        played.active &= played.ticks < 40

    played = Simulation(loaded, loaded.setup.fight_specs([5]), recorded=True).play(leap_when_it_can)
    fight = ReplayedFight(loaded.monster, played.recordings[0])
    reference = ReferenceData(loaded)
    reference.fractional = {"self.leap_cooldown"}  # so that it need not play 128 fights
    with closing(Sandbox(loaded, fight, fight.actions.tolist().index(leap) + 1)) as sandbox:
        found = smallest_changes(reference, sandbox, None)["changes"]
        for one in found:
            edits = [StateEdit(**given) for given in one["edits"]]
            state = sandbox.try_edits(edits)
            (action,) = sandbox.inputs_for(state).decide(loaded.monster).actions
            assert loaded.actions[action] == one["action"]
            assert list(map(state.value_of, edits)) == pytest.approx([e.value for e in edits])
    shown = {
        (e["feature"], e["before"], e["value"], e["capped"]) for one in found for e in one["edits"]
    }
    assert ("self.leap_cooldown", 5, 4.9, True) in shown, found
    assert all(before != value for _, before, value, _ in shown)


def test_the_arena_takes_edits_and_all_else_follows():
    loaded = load_monster(arena_bundle())
    (recording,) = (
        Simulation(loaded, loaded.setup.fight_specs([1]), recorded=True).play().recordings
    )
    given = {
        "self.x": 11,
        "self.y": 0,
        "self.health": 0.25,
        "world.sunlight": 1,
        "self.stun_cooldown": 2,
    }
    edits = [
        StateEdit(feature=name, value=value) for name, value in (given | {"world.time": 9}).items()
    ]
    edits += [StateEdit(feature=f"entity.{name}", entity=0, value=8) for name in "xy"]
    with closing(Sandbox(loaded, ReplayedFight(loaded.monster, recording), 1)) as sandbox:
        state = sandbox.try_edits(edits)
    own = dict(zip(loaded.layout.own, state.observed.own[0].tolist(), strict=True))
    assert own.items() >= (given | {"self.room": 1, "world.altar_distance": 11}).items()
    assert state.observed.entities[0, 0] == pytest.approx(np.hypot(3, 8))
    assert [one.feature for one in state.pretended] == ["world.time"]


def test_heat_maps_by_hand():
    loaded, fight = duel()
    fight.recording.outcome = "died"
    found = heat_maps(loaded, [fight.recording] * 2)
    maps = {
        name: np.ravel(one)[8:21:2].tolist() for name, one in found["maps"].items()
    }  # x from 4 to 10
    assert maps == {"position": [6] + [2] * 6, "damage": [4] + [2] * 6, "deaths": [2] + [0] * 6}
    counts = np.array(found["intents"]["counts"])  # [distances, healths, intents]
    assert (counts.sum((0, 1)).tolist(), counts.sum((0, 2)).tolist()) == ([18, 0], [0, 0, 0, 8, 10])


def test_files_of_format_1_still_open(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/studio.tar.xz", tmp_path)
    loaded = load_monster(ogre() / "bundle", {"env.kwargs.options.flaws": ["stun"]})
    (recording,) = RecordingFile(tmp_path / "stun-lock.jsonl").fights()
    assert (
        recording.outcome,
        Sandbox(loaded, ReplayedFight(loaded.monster, recording), 9).obstacle,
    ) == (
        "lost",
        None,
    )
    trial = play_exploits(
        loaded, "hero", ExploitFile.read(tmp_path).listed, loaded.setup.fight_specs(range(4))
    )
    assert trial.won[:2].all()  # a tactic, and a network
    assert explain_state(ogre() / "bundle", str(tmp_path / "state.json"))["levels"][0]["held"]
