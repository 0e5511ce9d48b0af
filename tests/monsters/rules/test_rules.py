import json
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.running import cli_here
from tests.toy_games import DOWN, JUMP, LADDER, SIT, STAY, UP, ladder, named, write_rules
from tiltyard import BadInput
from tiltyard.cli.main import app
from tiltyard.monsters.game.commands import check_rules
from tiltyard.monsters.rules.conditions import holds, parse_condition
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import make_keys

OUTLINE = ladder().outline


def state(**values):
    features = np.zeros((1, len(OUTLINE.features)), np.float32)
    for name, value in values.items():
        features[0, OUTLINE.features.index(name.replace("_", "."))] = value
    return features


TWO_BIRDS = state(
    self_height=4, world_wind=0.2, entity1_present=1, entity1_distance=2,
    entity2_present=1, entity2_distance=7,
)  # fmt: skip


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("world.wind < 20%", False),
        ("World.Wind <= 20 % AND NOT world.time", True),
        ("3 < self.height < 4.5", True),
        ("self.height - 1 * 2 == 2 or false", True),
        ("any(entity.distance > self.height)", True),
        ("all(entity.distance > 1)", True),
        ("count(entity.distance < 10) == 2", True),
        ("entity3.distance < 1", False),  # an empty slot is not a bird at distance 0
        ("self.height / world.time > 1", True),
        ("always", True),
    ],
)
def test_a_condition_means_what_it_says(condition, expected):
    assert holds(parse_condition(condition, OUTLINE), TWO_BIRDS, OUTLINE).tolist() == [expected]


_SIGNS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
_HEIGHTS = np.arange(-3, 4)
_COMPARISONS = st.builds(
    lambda sign, n: (f"self.height {sign} {n}", _SIGNS[sign](_HEIGHTS, n)),
    st.sampled_from(sorted(_SIGNS)),
    st.integers(-3, 3),
)
_CONDITIONS = st.recursive(
    _COMPARISONS,
    lambda inner: st.one_of(
        st.builds(lambda a: (f"not ({a[0]})", ~a[1]), inner),
        st.builds(lambda a, b: (f"({a[0]}) and ({b[0]})", a[1] & b[1]), inner, inner),
        st.builds(lambda a, b: (f"({a[0]}) or ({b[0]})", a[1] | b[1]), inner, inner),
    ),
    max_leaves=8,
)


@given(_CONDITIONS)
def test_a_batch_is_judged_as_its_rows_would_be(made):
    batch = np.concatenate([state(self_height=height) for height in _HEIGHTS])
    np.testing.assert_array_equal(holds(parse_condition(made[0], OUTLINE), batch, OUTLINE), made[1])


@given(st.lists(st.sampled_from([*"()<.%-1,[:'", "any", "not", "entity.distance", "self.height"])))
def test_any_text_is_a_condition_or_is_refused(words):
    try:
        condition = parse_condition(" ".join(words), OUTLINE)
    except BadInput:
        return
    assert holds(condition, TWO_BIRDS, OUTLINE).shape == (1,)


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "self.height.__class__",
        "9 ** 9 ** 9",
        "[1][0]",
        "0x10",
        "-" * 900 + "1",
        "'a'",
    ],
)
def test_code_is_refused_and_never_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput):
        parse_condition(code, OUTLINE)
    assert list(tmp_path.iterdir()) == []


def test_hard_rules_mask_and_soft_ones_score(tmp_path):
    rules = {"never": "Jump"}, {"only": ["Climb", "Down"]}, {"avoid": "rest", "weight": 3}
    env = ladder(rules=write_rules(tmp_path, *rules, {"when": "self.height > 0", "prefer": "Up"}))
    seen, info = env.reset(seed=0)
    assert np.flatnonzero(~info["action_mask"]).tolist() == [JUMP, SIT]
    assert (named(env, seen)["score.Rest"], named(env, seen)["score.Up"]) == (-3, 0)
    assert named(env, env.step(UP)[0])["score.Up"] == 10


def test_a_rule_that_cannot_be_kept_gives_way_alone(tmp_path):
    env = ladder(rules=write_rules(tmp_path, {"only": "Jump"}, {"never": "Rest"}), flat=True)
    env.reset(seed=0)
    env.match.game.game.fights[0, 0] = 1  # where it cannot jump
    assert np.flatnonzero(env.step(JUMP)[4]["action_mask"]).tolist() == [0, 1, 3]


def test_a_broken_rule_costs_as_much_in_a_fight_that_is_won(tmp_path):
    env = ladder(rules=write_rules(tmp_path, {"never": "Jump"}), settings={"top": 2})
    env.reset(seed=0)
    env.step(UP)
    _, reward, won, _, info = env.step(JUMP)  # Up is taken in its place
    assert (won, info["violation_rate"], reward) == (True, 0.5, pytest.approx(1 + 0.01 - 0.1))


def test_compliance_counts_only_the_steps_that_had_the_choice(tmp_path):
    env = ladder(rules=write_rules(tmp_path, {"prefer": "Rest", "weight": 5}))
    env.reset(seed=0)
    steps = [env.step(action) for action in [STAY] * 6 + [SIT] * 23 + [DOWN]]
    assert steps[-1][4]["compliance"] == pytest.approx(4 / 5)
    assert [step[1] for step in steps[:2]] == pytest.approx([-0.05, 0])


def findings(folder, *rules):
    found = check_rules(str(write_rules(folder, *rules)), LADDER, None)
    return [[(one["line"], one["rules"]) for one in found[kind]] for kind in ("problems", "notes")]


def test_check_tells_a_rule_that_cannot_fire_from_a_rare_one(tmp_path):
    rare = "self.height == 29 and 0.5 < world.wind < 0.5001 and count(entity.number > 150) == 8"
    whens = "self.height > 0", "world.wind > 1", "self.height > 3 and self.height < 2", rare
    rules = ({"when": when, "avoid": "Down"} for when in whens)
    assert findings(tmp_path, *rules) == [[(4, ["r1"]), (5, ["r2"])], [(6, ["r3"])]]


def test_check_finds_rules_that_leave_no_action_only_if_they_can_meet(tmp_path):
    def problems(when):
        first = {"when": "self.height > 25 and world.wind < 10%", "never": "Climb"}
        return findings(tmp_path, first, {"never": "Jump"}, {"when": when, "only": "Steady"})[0]

    assert problems("self.height < 26.5 and world.time > 28") == [(3, ["r0", "r2"])]
    assert problems("self.height <= 25") == []


def test_check_finds_a_rule_that_allows_only_what_the_game_does_not(tmp_path):
    rules = {"never": "Down"}, {"when": "self.height == 0 or self.height == 2", "only": "Up"}
    assert findings(tmp_path, *rules, {"when": "self.height == 1", "only": "Jump"}) == [
        [(5, ["r2"])],
        [],
    ]


def test_check_notes_a_forgotten_percent_sign_and_an_overruled_preference(tmp_path):
    rules = {"when": "world.wind < 20", "never": "Rest"}, {"prefer": "Down"}
    assert findings(tmp_path, *rules) == [[], [(3, ["r0"]), (4, ["r1"])]]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"when": "self.hieght > 1", "never": "Up"}, "unknown feature self.hieght. Did you mean"),
        ({"never": "Clim"}, "unknown action 'Clim'. Did you mean Climb"),
        ({"never": "Up", "prefer": "Up"}, "exactly one of"),
        ({"never": "Up", "id": "R0"}, "is taken, on line 3"),
        ({"never": "Up", "reason": None}, "reason is missing"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, rule, cause):
    with pytest.raises(BadInput, match=f"line 4: .*{cause}"):
        findings(tmp_path, {"never": "Down"}, rule)


def test_a_problem_is_exit_code_1(tmp_path):
    path = write_rules(tmp_path, {"never": ["Climb", "Rest"]})
    game = f"env.kwargs.game={LADDER['env.kwargs.game']}"
    result = CliRunner().invoke(app, ["rules", "check", str(path), game, "--json"])
    found = json.loads(result.stdout)
    assert (result.exit_code, found["version"]) == (1, "1.10")
    assert found["problems"][0]["message"] == "r0 can leave no legal action."


def test_what_the_check_rejects_is_signed_only_by_force(tmp_path):
    game, key = f"env.kwargs.game={LADDER['env.kwargs.game']}", make_keys(tmp_path / "k")[0]
    for rules, keys, problem in (
        ([{"when": "self.health > 50", "never": "Summon"}], [], "line 3: r0 never fires"),
        ([{"only": "Rest"}, {"never": "Rest"}], [game], "line 3: r0 and r1 can leave no legal"),
    ):
        sign = "rules", "sign", (path := write_rules(tmp_path, *rules)), *keys, "--key", key
        with pytest.raises(AssertionError, match=f"(?s){problem}.*Nothing was signed"):
            cli_here(*sign)
        assert RuleFile.read(path).signer is None
    with pytest.warns(UserWarning, match=problem):
        cli_here(*sign, "--force")
    assert ", signed by " in RuleFile.read(path).describe()
    altered = RuleFile.of(f"# New\n{path.read_text()}", "")
    assert altered.describe().endswith(", changed since it was signed")


def test_a_trusted_key_accepts_only_what_it_signed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_rules(tmp_path, {"never": "Up"})
    for name in ("ours", "theirs"):
        cli_here("rules", "keygen", name)
    assert (tmp_path / "ours.key").stat().st_mode & 0o077 == 0
    with pytest.raises(BadInput, match="is not signed"):
        RuleFile.read(path, "ours.pub")
    for key in ("theirs.key", "ours.key"):
        with pytest.warns(UserWarning, match="not checked: they have names that the arena"):
            cli_here("rules", "sign", path, "--key", key)
    assert "unchanged" in cli_here("rules", "verify", path, "--key", "ours.pub")
    with pytest.raises(BadInput, match="not by the trusted key"):
        RuleFile.read(path, "theirs.pub")

    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert RuleFile.read(path, "ours.pub").identity().signer
    for changed in (text.replace("Up", "Down"), text + "  - {id: x, reason: x, never: Down}\n"):
        path.write_text(changed)
        with pytest.raises(BadInput, match="changed since it was signed"):
            RuleFile.read(path, "ours.pub")
    assert CliRunner().invoke(app, ["rules", "keygen", "ours"]).exit_code == 2
