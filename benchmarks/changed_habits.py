"""Whether a vampire's language model keeps a habit that is changed after its training.

The same weights are asked twice in the same held-out states: with the lore that they were trained
on, and with one habit changed. Both answers are judged by the changed habit.
"""

from contextlib import closing
from pathlib import Path

import numpy as np
import yaml

from tiltyard.core.payloads import Array, Tally
from tiltyard.monsters.game.adherence import LoreJudge
from tiltyard.monsters.policy.game_task import PlannerDataset
from tiltyard.monsters.policy.moves import NO_MOVE
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.policy.roles import propose_moves
from tiltyard.monsters.workloads.text import GameLanguageModel
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.training.stored import open_run

# Each of the vampire's habits, by what it asks, keeps its condition and asks something else.
CHANGES = {
    "prefer Special": {"prefer": ["Kite"], "reason": "When wounded, it keeps its distance."},
    "prefer Call": {"prefer": ["Dodge"], "reason": "It dodges when it is outnumbered."},
    "avoid Patrol": {"avoid": ["CrowdControl"], "reason": "It scorns tricks while a foe is near."},
    "avoid Ambush": {"avoid": ["Burst"], "reason": "It shuns close combat in the sunlight."},
}
_RESTORED = 1024


def measure(stage: Path, states: int, scratch: Path) -> dict[str, dict]:
    """For each change: its states, and the shares of them in which the changed habit is kept."""
    workload, stored = open_run(stage)
    config = workload.config.with_kept_files(stored.source, {})
    trained = GameLanguageModel.of(config)
    spec, lore = trained.spec, trained.task.prompter.spec.match_config.lore
    network = spec.blueprint("cpu", trained.usual_length, training=False).network()
    write_weights(network, spec.prepare_weights(stored.checkpoint.weights, stored.source))
    generator = TextGenerator(network, spec.chat, spec.config)
    features, masks = _held_out_states(trained)
    asked, found = [f"{rule.verb} {rule.actions[0]}" for rule in lore.rules], {}
    for habit, change in CHANGES.items():
        values, number = yaml.safe_load(lore.text), asked.index(habit)
        values["rules"][number] |= change
        (path := scratch / "changed-lore.yaml").write_text(yaml.safe_dump(values))
        kwargs = config.env.kwargs | {"lore": str(path)}  # as `tiltyard eval` is given it
        changed = GameLanguageModel.of(config.changed("env", kwargs=kwargs))
        prompter = changed.task.prompter
        rows = _occasions(prompter, number, features, masks)[:states]
        found[change["reason"]] = shares = {"states": len(rows)}
        for name, model in {"unchanged": trained, "changed": changed}.items() if len(rows) else ():
            moves = propose_moves(generator, model.task, features[rows], masks[rows], Tally())
            actions = prompter.moves.actions(np.array(moves), masks[rows])
            is_kept = (actions != NO_MOVE) & ~prompter.lore.breaks[number, actions]
            shares[name] = float(is_kept.mean())
    return found


def _held_out_states(model: GameLanguageModel) -> tuple[Array, Array]:
    steps = PlannerDataset(model.config.task.data).steps("held_out")
    chosen = np.random.default_rng(0).permutation(len(steps))[:_RESTORED]
    with closing(model.task.open()) as task:
        fights, is_restored = task.restore([steps[index] for index in chosen])
        return fights.features[is_restored], fights.masks[is_restored]


def _occasions(prompter: GamePrompter, number: int, features: Array, masks: Array) -> Array:
    """The rows in which the habit can be kept or broken, and no other rule excuses a lapse."""
    judge = LoreJudge(prompter.spec.match_config.lore, prompter.spec.outline, prompter.rules)
    verdict = judge.judge(features, masks)
    is_excused = (verdict.in_character & masks & judge.book.breaks[number]).any(1)
    return np.flatnonzero(verdict.occasions[:, number] & ~is_excused)
