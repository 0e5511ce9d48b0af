"""Answers the settings of TRL and verl with ours, since no likeness of spelling finds them.

A name with dots is the end of one of verl's paths. The longest name that ends a key counts.
"""

import re
from collections.abc import Iterator, Mapping

from tiltyard.core.errors import BadInput
from tiltyard.core.options import option

# Ours, and their names for it
_COUNTERPARTS = {
    "--out": "output_dir default_local_dir run_name experiment_name",
    "--resume": "resume_from_checkpoint resume_mode resume_from_path",
    "checkpoint.every": "save_steps save_strategy save_freq",
    "checkpoint.keep": "save_total_limit max_actor_ckpt_to_keep",
    "collect.max_lag": "max_off_policy_threshold",
    "collect.sampler.url": "use_vllm vllm_mode vllm_server_base_url vllm_server_host "
    "vllm_server_port rollout.name",
    "collect.sampler.wait": "vllm_server_timeout",
    "collect.steps, the completions in a whole update": "generation_batch_size "
    "per_device_train_batch_size gradient_accumulation_steps",
    "collect.steps, which counts completions and not prompts": "train_batch_size",
    "eval.episodes": "val_max_samples",
    "eval.every": "eval_steps eval_strategy test_freq",
    "eval.samples": "num_generations_eval val_kwargs.n",
    "learner.count": "num_processes n_gpus_per_node nnodes",
    "learner.device": "use_cpu trainer.device",
    "policy.advantage: group for GRPO, and value for GAE": "adv_estimator",
    "policy.chat_template_kwargs": "apply_chat_template_kwargs",
    "policy.clip": "epsilon clip_ratio clip_ratio_low",
    "policy.clip_high": "clip_ratio_high epsilon_high",
    "policy.dtype": "bf16 fp16 torch_dtype model_dtype",
    "policy.entropy_coef": "entropy_coeff",
    "policy.epochs": "num_iterations ppo_epochs",
    "policy.gae_lambda": "lam",
    "policy.gamma": "algorithm.gamma",
    "policy.gradient_checkpointing": "enable_gradient_checkpointing",
    "policy.group_size": "num_generations rollout.n",
    "policy.importance_cap": "vllm_importance_sampling_clip_max vllm_importance_sampling_cap "
    "rollout_is_threshold",
    "policy.importance_sampling_level=sequence for GSPO, or your own policy.loss": "loss_mode",
    "policy.kl_coef": "kl_loss_coef use_kl_loss kl_ctrl.kl_coef use_kl_in_reward",
    "policy.kl_coef, or for dpo policy.beta": "beta",
    "policy.kl_penalty_target": "kl_ctrl.target_kl",
    "policy.lora_alpha": "model.lora_alpha",
    "policy.lora_rank": "lora_r use_peft peft_config model.lora_rank",
    "policy.lora_targets": "target_modules lora_target_modules",
    "policy.loss_aggregation": "loss_agg_mode",
    "policy.loss_aggregation, for rlvr and srl": "loss_type",
    "policy.lr": "learning_rate optim.lr",
    "policy.lr as a schedule, such as {start: 1e-4, end: 0, shape: cosine}": "lr_scheduler_type "
    "min_lr_ratio",
    "the warmup of a schedule, as in policy.lr={start: 1e-4, end: 0, warmup: 10}": "warmup_steps "
    "warmup_ratio lr_warmup_steps lr_warmup_steps_ratio policy.warmup",
    "policy.mask_cut_off": "mask_truncated_completions",
    "policy.max_grad_norm": "grad_clip clip_grad",
    "policy.max_new_tokens": "max_completion_length max_response_length",
    "policy.max_tokens, for the prompt and the completion together": "max_length "
    "max_prompt_length max_model_len",
    "policy.micro_batch_tokens": "ppo_max_token_len_per_gpu ppo_micro_batch_size_per_gpu "
    "log_prob_micro_batch_size_per_gpu use_dynamic_bsz",
    "policy.minibatches, which is a count and not a size": "ppo_mini_batch_size",
    "policy.minibatches": "steps_per_generation",
    "policy.model": "model_name_or_path model.path lora_adapter_path",
    "policy.model_kwargs": "model_init_kwargs model_revision trust_remote_code",
    "policy.overlong_buffer, a share of the token limit": "overlong_buffer.len",
    "policy.overlong_penalty": "overlong_buffer.penalty_factor overlong_buffer.enable",
    "policy.quantize": "load_in_4bit load_in_8bit quantization_config",
    "policy.refills": "filter_groups.enable max_num_gen_batches",
    "policy.scale_rewards": "norm_adv_by_std_in_grpo",
    "policy.teacher": "teacher_model teacher_model_name_or_path teacher_model.model_path",
    "policy.temperature": "rollout.temperature",
    "policy.top_p": "rollout.top_p",
    "policy.weight_decay": "optim.weight_decay",
    "samples.groups": "log_completions num_completions_to_print log_val_generations "
    "rollout_data_dir",
    "stop.epochs": "num_train_epochs total_epochs",
    "stop.updates": "max_steps total_training_steps",
    "task.columns.prompt": "prompt_key",
    "task.data": "train_dataset train_files",
    "task.data, as in hf://NAME?config=CONFIG&split=SPLIT": "dataset_name dataset_config "
    "dataset_train_split",
    "task.env": "environment_factory",
    "task.eval_data": "eval_dataset val_files",
    "task.max_result_chars": "max_tool_response_length",
    "task.max_turns": "max_tool_calling_iterations max_assistant_turns",
    "task.reward": "reward_funcs reward_model.model_path reward_model.model.path",
    "task.reward, as module:function": "custom_reward_function.path custom_reward_function.name",
    "task.reward, as {name: weight}": "reward_weights",
    "task.tools": "tool_config_path function_tool_path",
    "track, as in track=[wandb, mlflow]. Every run writes TensorBoard's files": "report_to "
    "trainer.logger",
    "track, with the project in WANDB_PROJECT or MLFLOW_EXPERIMENT_NAME": "project_name",
}
# TRL's names that are ours too, below `policy`. Alone, they are answered as any misplaced key is.
_NAMESAKES = (
    *("chat_template_kwargs", "entropy_coef", "gradient_checkpointing", "lora_alpha"),
    *("importance_sampling_level", "max_grad_norm", "scale_rewards", "temperature", "top_p"),
    "weight_decay",
)
# Why nothing takes their place
_NEEDLESS = {
    "Every run logs each update to tensorboard/ and metrics.jsonl in its folder": "logging_steps",
    "Every run keeps its best checkpoint, which eval, load and export use": (
        "load_best_model_at_end metric_for_best_model"
    ),
    "`tiltyard eval RUN --checkpoint untouched` scores the model before training": "eval_on_start "
    "val_before_train",
    "`tiltyard export` writes a folder that you can upload": "push_to_hub hub_model_id",
    "Dropout is always off": "lora_dropout disable_dropout",
    "Only policy.temperature and policy.top_p shape the sampling": "top_k min_p "
    "repetition_penalty generation_kwargs",
    "Batches are packed without padding wherever the model allows it": "packing padding_free "
    "use_remove_padding",
    "A row that is too long is skipped, and never truncated": "filter_overlong_prompts "
    "data.truncation truncation_mode",
    "Only the assistant's turns are trained on": "assistant_only_loss completion_only_loss",
    "Reward functions always get every column": "remove_unused_columns",
    "The KL is always estimated by k3, which verl calls low_var_kl": "kl_loss_type",
    "It is an option of the server that collect.sampler.url names": "gpu_memory_utilization "
    "vllm_gpu_memory_utilization tensor_model_parallel_size vllm_tensor_parallel_size",
    "Each learner holds the whole model, and policy.quantize makes it smaller": "deepspeed fsdp "
    "param_offload optimizer_offload",
}
ANSWERS = {
    name: sentence.format(text)
    for table, sentence in (
        (_COUNTERPARTS, "Here that is {}."),
        (_NEEDLESS, "{}, so leave it out."),
    )
    for text, names in table.items()
    for name in names.split()
}


def refuse_foreign_keys(unknown: Mapping[str, object]) -> None:
    """Answer all of their settings in one message, since a user may paste a whole command."""
    if lines := [line for key, value in unknown.items() for line in _answers(key, value)]:
        namesakes = (key for key in unknown if key in _NAMESAKES)
        lines += [f"Unknown key {key}. Here that is policy.{key}." for key in namesakes]
        raise BadInput("\n".join(lines))


def _answers(key: str, value: object) -> Iterator[str]:
    parts = key.split(".")
    endings = (".".join(parts[first:]) for first in range(len(parts)))
    below = value.items() if isinstance(value, Mapping) else ()
    if lines := [line for name, item in below for line in _answers(f"{key}.{name}", item)]:
        yield from lines
    elif name := next((ending for ending in endings if ending in ANSWERS), None):
        answer = re.sub(r"(?<=^Here that is )--(\w+)", lambda flag: option(flag[1]), ANSWERS[name])
        yield f"Unknown key {key}. {answer}"
