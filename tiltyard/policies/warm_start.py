"""PPO's first updates with a trained actor and a new critic, such as after behaviour cloning.

At first only the critic learns. The actor then starts slowly, under a fading pull towards what it
was. The loss stays as it is, so all of this serves the kernel too.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tiltyard.core.payloads import Array, Segment, Settings
from tiltyard.policies.kernels.ppo import PPOBatch
from tiltyard.policies.networks.models import ActorCritic, VisionEncoder

_CRITIC_RATE = 10  # times `lr`, while the actor is sure to hold still
# Adam has then seen no gradient of the actor's, and would step several times too far. So the rate
# rises to `lr` over so many times the warm-up's length.
_RAMP = 4
_HALF_LIFE, _FADED = 8, 1e-3  # The pull halves in so many updates, and ends at this weight.
_MAX_LOG_RATIO = 5
_ROWS = 256  # The first network is given so many at a time.


class WarmStart(nn.Module):
    """The work of `policy.critic_warmup` and `policy.bc_coef`, with the state for a resume."""

    done: Tensor  # updates

    def __init__(self, config: Any, network: nn.Module, unpack: Callable[[Tensor], Tensor]) -> None:
        """`unpack` turns the rows of a batch into what the network takes."""
        super().__init__()
        self.register_buffer("done", torch.tensor(0))
        self.first: Any = copy.deepcopy(network).requires_grad_(False) if config.bc_coef else None
        self.is_used = bool(config.critic_warmup or config.bc_coef)
        self._config, self._unpack = config, unpack
        # The critic would move the actor through the convolutions that they share. The gate is a
        # tensor, since a CUDA graph would freeze a plain number.
        self._gate = gate = next(network.parameters()).new_ones(())
        for module in network.modules() if config.critic_warmup else ():
            for parameter in module.parameters() if isinstance(module, VisionEncoder) else ():
                parameter.register_hook(lambda gradient: gradient * gate)

    @torch.no_grad()
    def level_new_critic(self, network: nn.Module, rewards: Array, segment: Segment) -> None:
        """Start a new default critic at the one value for all states whose mean TD error is 0.

        A critic that climbed to that level through its weights would rate unusual states highest,
        and so lead a good actor away from the states that it knows.
        """
        config, valid = self._config, segment.valid
        if not config.critic_warmup or config.model or self.done:
            return
        models = (module for module in network.modules() if isinstance(module, ActorCritic))
        head = next((model.critic.linears[-1] for model in models), None)
        if head is not None and not head.bias.any():  # A trained critic has a bias.
            discount = config.gamma * (1 - segment.terminated[valid].mean())
            head.weight.zero_()
            head.bias.fill_(float(rewards[valid].mean() / max(1 - discount, 1 / valid.sum())))

    def apply_to(self, batch: PPOBatch, settings: Settings) -> tuple[PPOBatch, Settings]:
        """Count one update, and return its batch and its settings as they are to be used."""
        if not self.is_used:
            return batch, settings
        self.done += 1
        warmup, lr = self._config.critic_warmup, settings["lr"]
        since = int(self.done) - warmup
        self._gate.fill_(since > 0)
        if since <= 0:  # This leaves the actor no gradient. A user's may share the critic's layers.
            lr *= 1 if self._config.model else _CRITIC_RATE
            still = {**settings, "lr": lr, "entropy_coef": 0.0, "kl_coef": 0.0}
            return batch._replace(advantages=batch.advantages * 0), still
        if (weight := self._config.bc_coef * 0.5 ** (since / _HALF_LIFE)) > _FADED:
            batch = batch._replace(advantages=batch.advantages + weight * self._log_ratios(batch))
        return batch, {**settings, "lr": lr * min(1, since / max(1, _RAMP * warmup))}

    @torch.no_grad()
    def _log_ratios(self, batch: PPOBatch) -> Any:
        """Return log(first / acting) for each action, whose policy gradient lowers their KL."""
        log_probs, parts = torch.as_tensor(batch.log_probs), []
        for start in range(0, len(log_probs), _ROWS):
            rows = slice(start, min(start + _ROWS, len(log_probs)))
            outputs = self.first(self._unpack(torch.as_tensor(batch.features[rows]).clone()))[0]
            masks = None if batch.masks is None else torch.as_tensor(batch.masks[rows])
            actions = torch.as_tensor(batch.actions[rows])
            parts.append(self.first.log_probs_and_entropies(outputs, actions, masks)[0])
        ratios = (torch.cat(parts) - log_probs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        return ratios if isinstance(batch.log_probs, Tensor) else ratios.numpy()
