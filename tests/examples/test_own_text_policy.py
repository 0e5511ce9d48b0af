"""Whole policies for a language model, written from public names alone."""

import re

import pytest
import torch

import tiltyard
from examples.own_text_policy import BestOf
from tests.running import ROOT, column, train_text


def test_the_example_learns_resumes_and_is_what_the_manual_shows(run):
    keys = {"policy.name": BestOf, "policy.attempts": 4, "task.reward": "tests.toy_text:digits"}
    train_text(run, "rlvr", keys | {"stop.updates": 6})
    train_text(run, "rlvr", keys | {"stop.updates": 12}, resume=True)
    rewards = column(run, "train/reward/digits")
    assert rewards[-1] > rewards[0] + 0.2
    assert isinstance(tiltyard.load(run).generate("1+1?"), str)
    example = (ROOT / "examples/own_text_policy.py").read_text()
    classes = re.search(r"(?s)class .*SamplingCollect\n", example)[0]
    assert classes in (ROOT / "docs/extending.md").read_text()


class IPOLearn(tiltyard.TextLearn):
    def setup(self):
        self.reference = tiltyard.ReferenceModel(self.network)

    def saved(self):
        return super().saved() | {"reference": self.reference}

    def update(self, data, settings):
        pairs, losses = [pair for rollout in data for pair in rollout], []
        for chosen, rejected in pairs:
            batch = [*chosen.sequences, *rejected.sequences]
            (before,) = self.reference.log_probs([batch], 1)
            gains = self.network.forward(batch, 1).log_probs - before
            margin = gains[: chosen.length].mean() - gains[chosen.length :].mean()
            losses.append((margin - 1 / (2 * self.config.beta)) ** 2)
        (loss := torch.stack(losses).mean()).backward()
        return {"loss": loss, "grad_norm": self.optimiser.apply(settings["lr"])}


class IPO(tiltyard.DPO):
    learn_mode = IPOLearn


def test_a_policy_learns_from_the_datas_pairs_against_a_reference_that_a_resume_keeps(run):
    keys = {"policy.name": IPO, "collect.steps": 4}
    train_text(run, "dpo", keys | {"stop.updates": 2})
    train_text(run, "dpo", keys, resume=True)
    first, second, third = column(run, "train/loss")
    assert first == pytest.approx(25)  # The margin starts at 0, and its target is 5.
    assert max(second, third) < 10  # A new reference would bring the loss back to 25.
