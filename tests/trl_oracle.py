"""TRL's own trainers, run on completions that Tiltyard sampled.

Importing TRL changes pickle and transformers, and a trainer sets global state, so call `train` in a
process of its own. Only sampling and shuffling are replaced: the rest is TRL's code.
"""

import os
from tempfile import TemporaryDirectory
from unittest.mock import patch

import huggingface_hub.constants


def train(algorithm, folder, sequences, rewards, overlong, options):
    """Return the loss, and the gradient by name, of each optimiser step on one batch."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    import trl
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl.rewards import get_soft_overlong_punishment

    losses, gradients, is_served = [], [], "vllm_importance_sampling_mode" in options
    base = getattr(trl, f"{algorithm}Trainer")

    class Replaying(base):
        def _send_telemetry(self):
            pass

        def _tokenize_prompts(self, prompts):
            return [one.prompt.tolist() for one in sequences], None, {}

        def _generate_single_turn(self, *_):
            ids = [one.tokens.tolist() for one in sequences]
            log_probs = [one.log_probs.tolist() for one in sequences] if is_served else None
            return (ids, log_probs, None) if algorithm == "GRPO" else ids

        def compute_loss(self, *arguments, **keywords):
            with patch.object(self, "use_vllm", is_served):  # The loss alone is told of a server.
                loss = super().compute_loss(*arguments, **keywords)
            losses.append(loss.item())
            return loss

    class Recording(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            named = model.named_parameters()
            gradients.append({name: weight.grad.numpy().copy() for name, weight in named})

    def reward(**_):
        return rewards

    steps = options["steps_per_generation"]
    with (
        TemporaryDirectory() as scratch,
        patch(f"{base.__module__}.shuffle_sequence_dict", lambda batch: batch),
    ):
        config = getattr(trl, f"{algorithm}Config")(
            scratch,
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            model_init_kwargs={"dtype": "float32"},
            per_device_train_batch_size=len(sequences) // steps,
            max_steps=steps * options["num_iterations"],
            max_grad_norm=0,
            lr_scheduler_type="constant",
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
            **options,
        )
        Replaying(
            folder,
            reward_funcs=[reward, *([get_soft_overlong_punishment(*overlong)] if overlong else [])],
            args=config,
            train_dataset=Dataset.from_list([{"prompt": "?"}] * len(sequences)),
            callbacks=[Recording()],
        ).train()
    return losses, gradients
