"""The targets of `benchmarks.monster`. Each is a name, a figure, and whether it holds."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, mode

import pyarrow.parquet as pq

from tiltyard.tasks.step_rewards import action_similarity, find_action

MINUTES = 15
Target = tuple[str, float, bool | None]  # None marks a figure that has no target.


def constant_similarity(data: Path) -> float:
    """The similarity that is had for nothing: the commonest step's, given in every state."""
    replies = pq.read_table(data / "held_out.parquet")["completion"].to_pylist()[:2000]
    steps = [find_action(reply) or {} for reply in replies]
    commonest = json.loads(mode(map(json.dumps, steps)))
    return fmean(action_similarity(commonest, one) for one in steps)


def judge(trial: dict) -> Iterator[Target]:
    minutes, is_plain = trial["time"]["seconds"] / 60, trial["game"] == "monster"
    if is_plain:
        yield f"minutes, {MINUTES} or fewer", minutes, minutes <= MINUTES
    else:
        yield "minutes", minutes, None
    yield from (_plain_targets if is_plain else _held_out_targets)(trial)


def _held_out_targets(trial: dict) -> Iterator[Target]:
    players, alone = trial["players"], trial["sft alone"]
    shipped = players[list(trial["time"]["stages"])[-1]]

    def lead(ours: dict, theirs: dict) -> float:
        return round(100 * (ours["success_rate"] - theirs["success_rate"]), 6)

    gap, ahead = lead(players["ceiling"], shipped), lead(shipped, players["planner"])
    yield "points under the ceiling, 3 or fewer", gap, gap <= 3
    if trial["game"] == "vampire":
        planner = players["planner"]["success_rate"]
        yield "the planner's wins, 0.75 or less", planner, planner <= 0.75
        yield "points over the planner, 10 or more", ahead, ahead >= 10
    else:
        yield "points over the planner, more than 0", ahead, ahead > 0
    adherence, gain = shipped["lore_adherence"] or 0, lead(players["rlvr"], alone)
    yield "lore adherence, 0.9 or more", adherence, adherence >= 0.9
    yield "points of rlvr over sft alone, 10 or more", gain, gain >= 10
    yield "seconds of sft, srl and rlvr", alone["seconds_allowed"], None
    yield "seconds of sft alone", alone["seconds"], None


def _plain_targets(trial: dict) -> Iterator[Target]:
    players = trial["players"]
    rlvr, random = players["rlvr"], players["random"]["success_rate"]
    lost = rlvr["success_rate"] - players["distil"]["success_rate"]
    similarity = players["sft"]["similarity"]
    yield "similarity of sft, over 0.85", similarity, similarity > 0.85
    for stage in ("srl", "rlvr"):  # These leave the planner's steps for better ones.
        yield f"similarity of {stage}", players[stage]["similarity"], None
    yield "similarity of one constant step", trial["floor"], None
    yield "RLVR wins, 0.9 or more", rlvr["success_rate"], rlvr["success_rate"] >= 0.9
    yield "RLVR reward, over 0.8", rlvr["mean_return"], rlvr["mean_return"] > 0.8
    yield "its variance, under 0.1", rlvr["reward_variance"], rlvr["reward_variance"] < 0.1
    yield "violations, under 0.05", rlvr["violation_rate"], rlvr["violation_rate"] < 0.05
    yield "wins lost in distilling, 0.05 or less", lost, lost <= 0.05
    yield "random wins, 0.2 or less", random, random <= 0.2
