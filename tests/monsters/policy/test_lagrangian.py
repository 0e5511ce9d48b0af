"""PPO with a multiplier for each behaviour, on a ladder where keeping to the lore costs reward."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiltyard
from tests.policies.test_kernels import assert_same_update, both_paths
from tests.running import Roles, rows, status
from tests.toy_games import LADDER, write_rules
from tiltyard.core.errors import BadInput
from tiltyard.core.schedules import Counters
from tiltyard.monsters.bundles.game_setup import Origin
from tiltyard.monsters.policy.multipliers import HIGHEST, LOWEST, LoreCommand, adapt_lore_coef
from tiltyard.monsters.releases.retraining import child_targets
from tiltyard.monsters.runtime.bundle import Bundle

# Jumping climbs twice as fast, and a fight is too short to reach the top.
SHORT = LADDER | {
    "env.kwargs.settings": {"top": 30},
    "env.kwargs.max_episode_steps": 6,
    "env.count": 32,
    "collect.steps": 14,
    "collect.max_lag": 0,
    "policy.lr": 5e-3,
    "policy.gamma": 0,
    "policy.normalise_rewards": True,
    "policy.epochs": 4,
    "policy.minibatch": 256,
    "policy.entropy_coef": 0.05,
    "policy.hidden": [32],
    "eval.every": 5,
    "eval.episodes": 32,
}
LORE = {"id": "wary", "avoid": "Jump", "when": "world.wind > 0.5"}, {"id": "keen", "avoid": "Rest"}


def command(**keys):
    keys = {"lr": 0.1, "kl_coef": 0.0, "lore_target": 0.9, "lore_coef": 0.5, "lore_lr": 2} | keys
    return LoreCommand(SimpleNamespace(**keys), ["lr", "kl_coef", "lore_coef/a", "lore_coef/b/c"])


def coefs(mode):
    settings = mode.decide(Counters())
    return settings["lore_coef/a"], settings["lore_coef/b/c"]


def test_each_multiplier_follows_its_own_behaviour():
    mode = command()
    assert coefs(mode) == (0.5, 0.5)
    mode.observe({"kl": 0, "lore_compliance": 0.7, "lore_compliance/a": 0.4})
    assert coefs(mode) == pytest.approx((0.5 * math.e, 0.5))
    mode.observe({"kl": 0, "lore_compliance/a": None, "lore_compliance/b/c": 1.0})
    assert coefs(mode) == pytest.approx((1.359141, 0.409365))


def test_a_resume_keeps_the_multipliers_unless_it_gives_another_start():
    mode, same, other = command(), command(), command(lore_coef=2.0)
    mode.observe({"kl": 0, "lore_compliance/a": 0.4})
    same.memory = other.memory = mode.memory
    assert (coefs(same), coefs(other)) == (coefs(mode), (2, 2))


@given(st.floats(1e-6, 1000), st.floats(0, 1), st.floats(0.01, 1), st.floats(0, 100))
def test_a_multiplier_moves_with_the_shortfall_and_never_away_from_its_bounds(
    coef, share, target, rate
):
    adapted = adapt_lore_coef(coef, share, target, rate)
    assert adapted >= coef if share < target else adapted <= coef
    assert min(coef, LOWEST) <= adapted <= max(coef, HIGHEST)


def lagrangian_keys(folder, *lore):
    keys = {"policy.name": "ppo-lagrangian", "env.kwargs.lore": write_rules(folder, *lore)}
    return LADDER | keys | {"policy.adam_epsilon": 1e-5, "env.kwargs.lesson": "high"}


@pytest.mark.parametrize("lore", [LORE, [{"prefer": "Jump"}, {"prefer": "Down"}], []])
def test_the_kernels_updates_equal_autograds(tmp_path, lore):
    fast, plain = both_paths(lagrangian_keys(tmp_path, *lore))
    assert (bool(fast.learner._mode._kernel), plain.learner._mode._kernel) == (True, None)
    for _ in range(2):
        assert_same_update(fast, fast.learner, plain.learner)


def test_the_penalty_of_a_new_network_is_the_worked_number(tmp_path):
    """It takes Climb, Rash and Jump with a chance of a half each, on the first tick of a fight."""
    keys = lagrangian_keys(tmp_path, {"prefer": "Jump"}, {"avoid": "Rest"})
    keys |= {"collect.steps": 1, "policy.lr": 0, "policy.value_coef": 0, "policy.entropy_coef": 0}
    metrics = Roles(keys | {"policy.lore_coef": 1.5}).update()
    penalty = metrics["loss"] - metrics["policy_loss"]
    assert penalty == pytest.approx(2 * 1.5 * (1 / 8 - 1 + math.log(8)), rel=0.01)


def test_the_lore_leaves_the_actor_still_while_the_critic_warms_up(tmp_path):
    roles = Roles(lagrangian_keys(tmp_path, *LORE) | {"policy.critic_warmup": 1})
    heads = []
    for _ in range(3):
        weights = roles.learner.broadcast().weights
        heads.append([weights[name].tolist() for name in weights if ".actor." in name])
        roles.update()
    assert heads[0] == heads[1] != heads[2]


def train(out, keys, recipe="refine", **options):
    keys = SHORT | {"env.kwargs.lore": write_rules(out.parent, *LORE)} | keys
    tiltyard.train(recipe, keys, out=out, local=True, quiet=True, **options)
    return rows(out)


@pytest.fixture(scope="module")
def wary(tmp_path_factory):
    run = tmp_path_factory.mktemp("wary") / "run"
    train(run, {"stop.updates": 3})
    train(run, {"stop.updates": 30}, resume=True)
    return run


def test_it_gives_up_reward_only_where_the_lore_asks_and_so_does_its_bundle(wary, tmp_path):
    last = rows(wary)[-1]
    assert last["eval/lore_compliance/wary"] > 0.9
    assert 0.075 < last["eval/mean_return"] < 0.1  # Never jumping earns 0.06, and always 0.12.
    bundle = tiltyard.export_model(wary, tmp_path / "bundle", format="onnx")
    assert Bundle.read(bundle).manifest["scores"]["lore_compliance/wary"] > 0.85
    keys = Origin.at(wary).fine_tuning_keys()
    assert (keys["policy.name"], keys["policy.gamma"]) == ("ppo-lagrangian", 0)


@pytest.mark.parametrize(
    ("adherence", "lore_target", "least"),
    [(1, 0.95, 0.9), (0.8, 0.95, 0.75), (1, None, None), (None, 0.95, None)],
)
def test_a_retrained_monster_must_stay_in_character(adherence, lore_target, least):
    before = {"success_rate": 0.7, "drifted_success_rate": 0.2, "lore_adherence": adherence}
    targets = child_targets({"success_rate": {"min": 0.68}}, before, lore_target)
    assert targets.pop("lore_adherence", {}).get("min") == least
    assert targets == {"success_rate": {"min": 0.68}, "drifted_success_rate": {"min": 0.2}}


def test_only_the_costly_behaviours_multiplier_stays_high_and_it_survives_a_resume(wary):
    history = rows(wary)
    costly, free = ([row[f"settings/lore_coef/{each['id']}"] for row in history] for each in LORE)
    assert costly[-1] > 3 * free[-1]
    gaps = [0.95 - row["train/lore_compliance/wary"] for row in history[:3]]
    assert costly[3] == pytest.approx(2 * math.exp(sum(gaps)))
    assert "settings/lore_coef/wary" in (wary / "report.html").read_text()


def test_the_best_weights_are_in_character_though_others_earned_more(run):
    loose = train(run, {"policy.lore_coef": 1e-3, "policy.lore_lr": 0, "stop.updates": 5})[-1]
    assert (loose["eval/mean_return"], loose["eval/lore_compliance/wary"]) == (
        pytest.approx(0.12),
        0,
    )
    strict = {"policy.lore_coef": 50, "stop.return": 0.11, "stop.updates": 12}
    assert len(train(run, strict, resume=True)) == 12
    assert status(run)["best"]["mean_return"] < 0.1


def test_the_ceiling_is_in_character_from_the_start_and_cannot_be_shipped(tmp_path):
    history = train(tmp_path / "run", {"stop.updates": 2}, "ceiling")
    assert [row["train/lore_compliance"] for row in history] == [1, 1]
    with pytest.raises(BadInput, match=r"no env\.kwargs\.hard_lore to keep it in character"):
        tiltyard.export_model(tmp_path / "run", tmp_path / "bundle", format="onnx")


def test_it_refuses_a_game_with_no_lore(tmp_path):
    with pytest.raises(BadInput, match=r"give the behaviours as env\.kwargs\.lore"):
        tiltyard.train("refine", LADDER, out=tmp_path / "run", local=True)
