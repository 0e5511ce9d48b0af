"""Which exploits join the pool, how often each comes up, and the fast ways of playing them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tiltyard
from tests.running import column
from tests.toy_bundles import QUICK, altered, arena_bundle
from tests.toy_duels import CORRIDOR, DECLARATION, ogre
from tiltyard.core.payloads import Envelope, Tally
from tiltyard.core.text_files import MAX_BYTES
from tiltyard.envs.opponents import OpponentDraw
from tiltyard.loop.fixed_opponents import FixedOpponents
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.exploits import Exploit, ExploitNetwork, exploits_to_yaml
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.game.tactic_table import CompiledClause, TacticTable, choose_by_tactic
from tiltyard.monsters.playtest.simulation import Simulation, load_monster
from tiltyard.monsters.redteam.compiled_monster import CompiledMonster, with_compiled_monster
from tiltyard.monsters.redteam.playing import copies_quickly, play_exploits
from tiltyard.monsters.redteam.pool import as_many_as_fit, strong_and_unlike
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.runtime.monster import Cause
from tiltyard.runs.folder import RunFolder

OUTLINE = Observer(read_declaration(DECLARATION), "ogre", None, 1, flat=True).outline
CONDITIONS = st.sampled_from(["always", "false"]) | st.builds(
    "{} {} {}".format,
    st.sampled_from(["self.x", "entity1.health", "entity2.x", "entity1.present", "last.Bite"]),
    st.sampled_from("<>"),
    st.sampled_from([-1, -0.1, 0, 0.1, 1]),
)
TACTICS = st.lists(
    st.tuples(CONDITIONS, st.sampled_from(OUTLINE.tree.names)), min_size=1, max_size=4
)


def compiled(tactic):
    named = OUTLINE.tree.by_name()
    return [
        CompiledClause(parse_condition(when, OUTLINE), named[do.lower()]) for when, do in tactic
    ]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(TACTICS, min_size=1, max_size=3))
def test_the_table_plays_a_tactic_as_its_clauses_do(tactics):
    rng, tactics = np.random.default_rng(0), list(map(compiled, tactics))
    values = np.array([-1, -0.1, 0, 0, 0.1, 1, 1, np.nan], np.float32)
    features = rng.choice(values, (64, len(OUTLINE.features)))
    features[:, 0] = rng.integers(2, size=64)
    masks, rows = rng.random((64, 5)) < 0.6, np.arange(1, 64, 2)
    table = TacticTable(tactics, 5)
    assert table.has.all()
    for number, tactic in enumerate(tactics):
        expected = choose_by_tactic(tactic, OUTLINE, features[rows], masks[rows])
        assert (table.choose(np.full(32, number), features, masks, rows) == expected).all()


def test_the_table_leaves_other_conditions_alone():
    others = "self.x >= 1", "self.x > self.health", "any(entity.x > 1)"
    tactics = [compiled([("self.x > 1", "Bite"), (when, "Wait")]) for when in others]
    assert not TacticTable([*tactics, []], 5).has.any()


def narrowed(described, weights):
    described["bounds"][1][0] = 17  # It falls back on the script until it has been shot.


@pytest.mark.parametrize("cause", [Cause.none, Cause.far, Cause.nan])
def test_the_compiled_monster_plays_as_the_runtime_does(tmp_path, cause):
    if cause == Cause.none:
        loaded = load_monster(arena_bundle())
    elif cause == Cause.far:
        loaded = load_monster(altered(ogre() / "bundle", tmp_path / "narrow", narrowed))
    else:
        loaded = load_monster(ogre() / "run", {"env.kwargs.options.flaws": ["nan"]})
    fast, specs = with_compiled_monster(loaded), loaded.setup.fight_specs(range(8))
    assert isinstance(fast.monster, CompiledMonster)

    def decisions(monster):
        made = []

        def go_left(simulation, actions):
            actions[:, 1] = 1 if cause == Cause.nan else -1

        def note(simulation):
            made.append((simulation.last[1].actions.tolist(), simulation.last[1].causes.tolist()))
            simulation.active &= simulation.ticks < 80

        Simulation(monster, specs).play(go_left, note)
        return made

    assert (expected := decisions(loaded)) == decisions(fast)
    assert any(cause in causes for _, causes in expected)


def test_fights_go_on_as_before_in_a_smaller_game(monkeypatch):
    mighty = {"env.kwargs.settings": {"players": 4, "might": 10}}  # They end a fight in seconds.
    loaded, sizes = load_monster(arena_bundle(), mighty), []
    assert (copies_quickly(loaded), copies_quickly(load_monster(ogre() / "run"))) == (True, False)
    keep_only = Simulation.keep_only
    monkeypatch.setattr(
        Simulation, "keep_only", lambda self, rows: (sizes.append(len(rows)), keep_only(self, rows))
    )
    exploits = [
        Exploit(id=do, tactic=[{"when": "recent.Guard < 0.15 and last.Hold < 1", "do": do}])
        for do in ("Guard", "Hold")
    ]
    given = with_compiled_monster(loaded), "players", exploits, loaded.setup.fight_specs(range(32))
    whole, shrunk = play_exploits(*given), play_exploits(*given, shrinks=True)
    assert len(sizes) > 1
    assert all(map(np.array_equal, whole, shrunk))


def test_a_weaker_tactic_that_plays_otherwise_comes_before_a_near_copy():
    habits = np.array([[1, 0, 0], [0.9, 0.1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]])
    assert strong_and_unlike(np.array([0.9, 0.8, 0.3, 0.8, 0]), habits, 5) == [0, 2, 1]


def test_a_pool_has_no_repeats_and_fits_in_a_file():
    def network(letter):
        shape = {"layers": 1, "activation": "relu", "most_logit": 4}
        return Exploit(id="a", network=ExploitNetwork(**shape, weights=letter * (MAX_BYTES // 3)))

    tactics = [
        Exploit(id=str(n), tactic=[{"when": f"self.x > {n // 2}", "do": "Left"}])
        for n in range(140)
    ]
    assert as_many_as_fit(tactics) == tactics[:128:2]
    networks = list(map(network, "abc"))
    assert as_many_as_fit([*networks, tactics[0]]) == [*networks[:2], tactics[0]]
    assert len(exploits_to_yaml("hero", tactics[:1])) < 2000


def test_results_become_shares_and_shares_become_picks():
    draw, opponents = OpponentDraw(3), FixedOpponents(3, None)
    assert draw.pick(np.array([0, 0.33, 0.34, 0.999])).tolist() == [0, 0, 1, 2]
    draw.record(np.array([0] * 9 + [2] * 9), np.array([1.0] * 9 + [0.0] * 9))
    envelope = Envelope(0, 0, 0, {}, [], [], {}, Tally(), results=draw.take_results())
    assert opponents.observe([envelope]) == {"pool_score": 0.5, "pool_lowest": 0.05}
    (told,) = FixedOpponents(3, opponents.pool.state()).arguments_for(None)
    # The priorities are 1 - score + 0.05, of the scores 0.95, 0.5 and 0.05.
    assert list(told.shares.values()) == pytest.approx(np.array([0.1, 0.55, 1]) / 1.65)
    draw.set_shares(told.shares)
    assert draw.pick(np.array([0.06, 0.07, 0.39, 0.4])).tolist() == [0, 1, 1, 2]
    assert draw.take_results().overall_mean() is None


def test_in_training_the_exploit_that_wins_comes_up_most(tmp_path):
    exploits = [
        Exploit(id="idle", tactic=[{"do": "Hold"}]),
        Exploit(id="lock", tactic=[{"do": "Stun"}, {"do": "Shoot"}]),
    ]
    (tmp_path / "two.yaml").write_text(exploits_to_yaml("hero", exploits))
    keys = QUICK | CORRIDOR | {"init": ogre() / "run", "stop.updates": 10, "policy.lr": 1e-6}
    keys |= {"env.kwargs.exploits": tmp_path / "two.yaml", "env.kwargs.options.flaws": ["stun"]}
    keys |= {"env.kwargs.exploit_share": 1, "eval.episodes": 2}
    run = tiltyard.train("game", keys, out=tmp_path / "run", local=True, quiet=True)
    state = RunFolder(run).checkpoints.newest("last", with_state=True).state
    idle, lock = state["pool"]["members"]
    assert (idle["points"] > 0.9 * idle["games"], lock["points"]) == (True, 0)
    assert lock["rated_games"] > 2 * idle["rated_games"]
    assert column(run, "train/pool_lowest")[-1] < 0.05
