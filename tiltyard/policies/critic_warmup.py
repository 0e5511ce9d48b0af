"""PPO's first updates with a trained actor and a new critic, in which only the critic learns."""

import torch
from torch import Tensor, nn

from tiltyard.core.payloads import Settings
from tiltyard.policies.kernels.ppo import PPOBatch
from tiltyard.policies.networks.models import VisionEncoder


class CriticWarmup(nn.Module):
    """The count of such updates that are left, which a checkpoint saves."""

    left: Tensor

    def __init__(self, updates: int, network: nn.Module, device: str) -> None:
        super().__init__()
        self.register_buffer("left", torch.tensor(updates))
        # The critic would move the actor through the convolutions that they share. The gate is a
        # tensor, since a CUDA graph would freeze a plain number.
        self._gate = gate = torch.ones((), device=device)
        for module in network.modules() if updates else ():
            for parameter in module.parameters() if isinstance(module, VisionEncoder) else ():
                parameter.register_hook(lambda gradient: gradient * gate)

    def apply_to(self, batch: PPOBatch, settings: Settings) -> tuple[PPOBatch, Settings]:
        """Count one update. If it is within the warm-up, take away all of the actor's gradient."""
        self._gate.fill_(not self.left)
        if not self.left:
            return batch, settings
        self.left -= 1
        still = {**settings, "entropy_coef": 0.0, "kl_coef": 0.0}
        return batch._replace(advantages=batch.advantages * 0), still
