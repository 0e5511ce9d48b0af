"""A whole workload: a multi-armed bandit, whose policy estimates each arm's mean payout."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import nn

from tiltyard.actors.evaluator import EVAL_METRICS, Evaluation
from tiltyard.core.config import Section
from tiltyard.core.payloads import Envelope
from tiltyard.loop.backend import Role
from tiltyard.loop.config import RunConfig
from tiltyard.loop.plan import Plan
from tiltyard.policies.base import Algorithm, PolicyConfig
from tiltyard.workloads.base import Workload, find_start


class BanditConfig(Section):
    payouts: tuple[float, ...]


class BanditRun(RunConfig):
    bandit: BanditConfig

    main_section = "bandit"


class AveragingConfig(PolicyConfig):
    workload = "bandit"


class Learn:
    settings, monitored = (), ("loss",)

    def __init__(self, network):
        self._means = network.weight.data[0]

    def update(self, payloads, settings):
        arms, rewards = np.concatenate(payloads, axis=1)
        before = self._means.clone()
        for arm in np.unique(arms):
            self._means[int(arm)] = rewards[arms == arm].mean()
        return {"loss": (self._means - before).abs().mean()}

    def saved(self):
        return {}


class Collect:
    settings = ()

    def __init__(self, config, seed):
        self._config, self._rng = config, np.random.default_rng(seed)

    def collect(self, broadcast, settings):
        payouts, steps = np.array(self._config.bandit.payouts), self._config.collect.steps
        arms = self._rng.integers(len(payouts), size=steps)
        payload = np.array([arms, self._rng.normal(payouts[arms], 0.1)])
        returns, lengths = payload[1].tolist(), [1] * steps
        envelope = Envelope(
            broadcast.version, steps, payload.nbytes, settings, returns, lengths, {}
        )
        return envelope, payload


class Evaluate:
    def __init__(self, config):
        self._payouts = config.bandit.payouts

    def evaluate(self, broadcast):
        return Evaluation(self._payouts[best_arm(broadcast.weights)], 0, 1, 1, 0)


class Averaging(Algorithm):
    config_type, learn_mode, collect_mode, eval_mode = AveragingConfig, Learn, Collect, Evaluate


@dataclass(frozen=True)
class BanditBlueprint:
    arms: int

    def network(self):
        return nn.Linear(self.arms, 1, bias=False)

    def learn_mode(self, network, rng, device, team):
        return Learn(network)


class BanditPlan(Plan):
    def collector(self, place, counters):
        seed = self.role_seed("collector", counters, place)
        return Role("collector", partial(Collect, self.config, seed), seed, number=place + 1)

    def evaluator(self):
        return Role("evaluator", partial(Evaluate, self.config), 0)


class BanditWorkload(Workload):
    config_type = BanditRun

    def plan(self, resumed, machine):
        config, (start, _) = self.config, find_start(self.config, resumed)
        return BanditPlan(
            config=config,
            blueprint=BanditBlueprint(len(config.bandit.payouts)),
            kind_of_weights=len(config.bandit.payouts),
            weights=start.weights if start else None,
            state=resumed.state if resumed else {},
            subject="a bandit",
            max_steps_per_update=config.collect.steps * config.collect.actors,
            evaluation_names=list(EVAL_METRICS),
        )

    def load(self, run):
        return best_arm(run.checkpoint.weights)

    def evaluate(self, run, options):
        return Evaluate(self.config).evaluate(run.checkpoint)

    def export(self, run, folder, options):
        (folder / "arm.txt").write_text(str(self.load(run)))


def best_arm(weights):
    return int(weights["weight"].argmax())
