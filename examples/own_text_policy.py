"""A whole policy of your own for a language model: it imitates its best attempt at each problem.

python examples/own_text_policy.py
"""

import torch

import tiltyard


class BestOfConfig(tiltyard.TextConfig):
    lr: tiltyard.NonNegative = 1e-4
    attempts: int = 8  # the key policy.attempts

    @property
    def steps_per_problem(self):
        return self.attempts


class BestOfLearn(tiltyard.TextLearn):
    def update(self, data, settings):
        groups = [group for rollout in data for group in rollout]
        best = [max(group, key=lambda completion: completion.reward) for group in groups]
        tokens = sum(completion.length for completion in best)
        own = [completion.sequences for completion in best[self.team.share(len(best))]]
        total = torch.zeros((), device=self.network.device)
        for batch in self.network.micro_batches(own):
            loss = -self.network.forward(batch, self.config.temperature).log_probs.sum() / tokens
            loss.backward()
            total += loss.detach()
        self.team.sum(total)
        return {"loss": total, "grad_norm": self.optimiser.apply(settings["lr"]), "tokens": tokens}


class BestOf(tiltyard.TextPolicy):
    config_type = BestOfConfig
    learn_mode = BestOfLearn
    collect_mode = tiltyard.SamplingCollect


if __name__ == "__main__":
    tiltyard.train("lookup", {"policy.name": BestOf})
