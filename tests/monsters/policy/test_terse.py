"""The terse form, made-up habits, and a habit that is changed after training."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiltyard
from tests.running import rows
from tests.toy_games import write_rules
from tests.toy_monsters import TAUGHT, arena_world, ladder_world, train_monster
from tiltyard import BadInput
from tiltyard.monsters.policy.prompt_lines import PromptReader
from tiltyard.monsters.policy.prompts import GamePrompter, write_reply
from tiltyard.monsters.policy.terse import TersePrompter, words
from tiltyard.monsters.policy.varied_habits import vary_habits
from tiltyard.monsters.policy.verifier import check_replies
from tiltyard.monsters.workloads.text import GameLanguageModel
from tiltyard.tasks.interface import Example
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import find_action
from tiltyard.training.stored import open_run


@pytest.fixture(scope="module")
def vampire():
    return TersePrompter(arena_world())


def state(prompter, facts, lost=(), gained=()):
    """The vampire's first state, but for these facts and the actions with these names."""
    outline, paths = prompter.spec.outline, prompter.moves.paths
    features = np.array([[facts.get(name, 0.0) for name in outline.features]], np.float32)
    ready = [(path in prompter._usual or path[-1] in gained) for path in paths]
    return features, np.array([ready]) & [not set(path) & set(lost) for path in paths]


def test_names_become_words():
    names = "AOEAtCluster", "MoveAway", "in_danger", "entity2.distance"
    assert [*map(words, names)] == ["aoe at cluster", "move away", "in danger", "entity2 distance"]


def test_a_prompt_has_only_what_is_unusual(vampire):
    facts = {"self.health": 0.15, "world.players": 3, "world.sunlight": 1, "entity1.foe": 1}
    facts |= {"entity1.distance": 12, "entity1.winding_up": 0.3}
    (prompt,) = vampire.prompts(*state(vampire, facts, ("Summon", "Dodge", "Pounce"), ["Execute"]))
    assert vampire.shown(prompt) == (
        "health.15 players3 foe distance12 entity1 winding up.3, "
        "finish move execute no pounce dodge, never summon prefer retreat:"
    )


def test_every_move_comes_back_from_its_terse_reply(vampire):
    moves, changes = vampire.moves, dict.fromkeys(vampire.moves.stakes, "down")
    whole = [write_reply(moves, move, ("trial", ""), changes) for move in range(len(moves))]
    terse = list(map(vampire.written, whole))
    assert {" burst melee combo thrust parry", " retreat flee dodge"} < set(terse)
    replies = [*terse, whole[5], "burst melee combo"]
    features, masks = (array.repeat(len(replies), 0) for array in state(vampire, {}))
    checks = check_replies(vampire, replies, features, masks)
    assert [check.move for check in checks] == [*range(len(moves)), 5, -1]


@given(st.data())
def test_a_prompt_is_read_back_and_its_terse_form_shows_which_tactics_are_possible(vampire, data):
    tactics = sorted({path[1] for path in vampire.moves.paths if path in vampire._usual})
    lost = [data.draw(st.sets(st.sampled_from(tactics), max_size=4)) for _ in range(2)]
    states = [state(vampire, {"self.health": 1}, names) for names in lost]
    prompts = [vampire.prompts(*one)[0] for one in states]
    assert (PromptReader(vampire).read(prompts[0]).mask == states[0][1][0]).all()
    assert (vampire.shown(prompts[0]) == vampire.shown(prompts[1])) == (lost[0] == lost[1])


def test_moves_that_would_be_written_alike_are_refused():
    alike = TAUGHT.replace("[Stay, Down]", "[LieDown, Lie_down]")
    with pytest.raises(BadInput, match="both written 'rest sit lie down'"):
        TersePrompter(ladder_world(declaration=alike))


def test_a_made_up_habit_is_kept_and_so_is_the_real_lore(tmp_path):
    prompter = GamePrompter(ladder_world(lore=write_rules(tmp_path, {"avoid": "Down"})))
    moves, masks = prompter.moves, np.ones((1, 6), bool)
    (prompt,) = prompter.prompts(np.zeros((1, len(prompter.spec.outline.features))), masks)
    reply = write_reply(moves, 0, ("trial", ""), {"self.height": "up"})
    step = Example(prompt, steps=(split_thought(reply),))
    steps = vary_habits(prompter, [step] * 400, 0.5, np.random.default_rng(0))
    varied, taught = [one for one in steps if one != step], {}
    assert 170 < len(varied) < 230
    for one in varied:
        (line,) = set(one.prompt.splitlines()) - set(prompt.splitlines())
        taught[line.removeprefix("Lore: ")] = moves.names(
            moves.read(find_action(one.steps[0].text))[0]
        )
    for habit, names in taught.items():
        verb, name = habit.split()
        assert (name in names[:3]) == (verb == "prefer"), habit
        assert names[2] != "Down"
    assert taught["avoid Up"] == ("Climb", "Steady", "Stay", "Up")  # as near as can be
    assert taught["avoid Jump"] == taught["prefer Steady"] == moves.names(0)


def save_word_model(folder):
    """A random model, whose tokens are the ladder's words."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    known = re.findall(r"\w+", "climb rest steady rash sit up stay jump down no prefer avoid")
    texts = ["?", "</s>", ":", *(f" {word}" for word in known)]
    split = Tokenizer(models.WordLevel({text: n for n, text in enumerate(texts)}, unk_token="?"))
    split.pre_tokenizer = pre_tokenizers.Split(Regex(" ?[^ :]+"), "isolated")
    split.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=split, eos_token="</s>").save_pretrained(folder)
    shape = {"hidden_size": 48, "intermediate_size": 48, "num_attention_heads": 4}
    torch.manual_seed(0)
    ids = {"vocab_size": len(texts), "bos_token_id": 1, "eos_token_id": 1}
    config = LlamaConfig(num_hidden_layers=1, initializer_range=0.1, **shape, **ids)
    model = LlamaForCausalLM(config)
    model.lm_head.weight.data *= 5  # The frozen output layer must be able to be sure.
    model.save_pretrained(folder)
    return str(folder)


def test_a_terse_model_goes_through_the_stages_and_then_keeps_a_changed_habit(run, tmp_path):
    keys = {"policy.model": save_word_model(tmp_path / "model"), "policy.model_kwargs": {}}
    keys |= {"generate.practice": 1, "generate.scenarios": 20, "stages.distil.env.count": 4}
    keys |= {"stages": ["generate", "curate", "sft", "srl", "distil"]}
    keys |= {"stages.sft.policy.lr": {"start": 1e-2, "end": 0}, "stages.sft.stop.updates": 100}
    keys |= {
        "stages.sft.task.varied_habits": 0.8,
        "eval.episodes": 4,
        "compare.episodes": 4,
        "task.system": "",
    }
    exact = TAUGHT.replace("[self.height, world.wind]", "{self.height: 1, world.wind: 0.1}")
    keys |= {"env.kwargs.settings": {"top": 20}, "env.kwargs.options": {"declaration": exact}}
    train_monster(run, keys, "# Climber\n\n## Habits\n\nIt never rests.\n", "monster-135m")
    scores = rows(run / "srl")[-1]
    assert (scores["eval/violation_rate"], scores["eval/state"]) == (0, None)
    assert rows(run / "distil")[0]["train/labelled"] > 0.25

    for tactic in ("Rash", "Steady"):  # The same weights keep either of two opposite habits.
        lore = write_rules(tmp_path, {"avoid": "Rest"}, {"prefer": tactic, "reason": "It plods."})
        changed = {"env.kwargs.lore": str(lore)}
        assert tiltyard.evaluate(run / "sft", changed).details["lore_adherence"] == 1

    def system(stored, keys):
        config = open_run(run / "sft", keys)[0].config.changed("task", system=stored)
        return GameLanguageModel.of(config).config.task.system

    written = system(None, {})
    assert written.endswith("move.\nLore: avoid rest. It never rests.")
    assert system(written, changed).endswith("rest. So.\nLore: prefer steady. It plods.")
    assert system(f"{written}\nBe bold.", changed) == f"{written}\nBe bold."
