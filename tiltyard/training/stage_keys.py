"""Which kind each stage is, and which of the common keys are for it."""

from dataclasses import replace

from tiltyard.core.errors import BadInput
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.registry import is_policy, policy_config_type
from tiltyard.training.configuring import policy_keys
from tiltyard.training.keys import STAGE_ORDER, Keys, nest
from tiltyard.training.recipe import Recipe
from tiltyard.training.resuming import head
from tiltyard.training.stages import Stage, split_stages

FUNCTIONS = ("generate", "curate")
TEXT, CONTROL = "text", "control"
_TRAINING = TEXT, CONTROL
# The kinds of stage that take a key or a section, where a run has several kinds. All take the rest.
_TAKERS = {
    **dict.fromkeys(("lore", "teachers", "generate"), ("generate",)),
    **dict.fromkeys(("seed", "eval.episodes"), ("generate", *_TRAINING)),
    **dict.fromkeys(("policy", "collect", "learner", "eval", "checkpoint", "stop"), _TRAINING),
    **dict.fromkeys(("task", "policy.model", "policy.model_kwargs", "eval.samples"), (TEXT,)),
    **dict.fromkeys(("curriculum", "eval.max_steps"), (CONTROL,)),
    "targets": _TRAINING,
    "curate": ("curate",),
    "families": (),  # these two are the whole run's
    "compare": (),
}


def stages_of(recipe: Recipe, overrides: Keys) -> list[Stage]:
    """A stage named after a policy runs it. A common key skips the stages that lack it."""
    stages = list(map(_with_kind, split_stages(recipe, overrides)))
    known = [set() if one.kind in FUNCTIONS else policy_keys(one.keys) for one in stages]
    is_mixed, anywhere = _is_a_pipeline(recipe, stages), set().union(*known)
    for name in ("sft", "srl", "rlvr", "distil") if is_mixed else ():  # though they do not run now
        anywhere |= policy_keys({"policy.name": name})
    found = []
    for stage, own in zip(stages, known, strict=True):
        others = {
            key
            for key in stage.keys
            if is_mixed and (head(key) in anywhere - own or not _takes(stage.kind, key))
        }
        for key in (
            key for key in others if f"stages.{stage.name}.{key}" in recipe.own | overrides
        ):
            raise BadInput(f"The stage {stage.name} takes no {key}.")
        found.append(
            replace(
                _without(stage, set(map(head, others)) | (anywhere - own)), is_in_pipeline=is_mixed
            )
        )
    return found


def _is_a_pipeline(recipe: Recipe, stages: list[Stage]) -> bool:
    """Its recipe has stages of several kinds, even if few of them are run now."""
    names = [*recipe.shipped.get(STAGE_ORDER, ()), *recipe.own.get(STAGE_ORDER, ())]
    kinds = {stage.kind for stage in stages}
    return len(kinds) > 1 or bool({*names, *kinds} & {*FUNCTIONS})


def _takes(kind: str, key: str) -> bool:
    names = ".".join(key.split(".")[:2]), key.partition(".")[0]
    return kind in next((_TAKERS[name] for name in names if name in _TAKERS), [kind])


def _with_kind(stage: Stage) -> Stage:
    if stage.name in FUNCTIONS and stage.policy is None:
        return replace(stage, kind=stage.name)
    if policy := stage.policy or (stage.name if is_policy(stage.name) else None):
        if stage.overrides.get("policy.name", policy) != policy:
            raise BadInput(f"Each stage has its own policy: give stages.{stage.name}.policy.name.")
        own = stage.recipe.own | {"policy.name": policy}
        stage = replace(stage, recipe=replace(stage.recipe, own=own))
    policy_keys(stage.keys)  # which makes the user's own modules known
    is_text = issubclass(policy_config_type(nest(stage.keys).get("policy", {})), TextConfig)
    return replace(stage, kind=TEXT if is_text else CONTROL)


def _without(stage: Stage, unwanted: set[str]) -> Stage:
    own, shipped, overrides = (
        {key: value for key, value in keys.items() if head(key) not in unwanted}
        for keys in (stage.recipe.own, stage.recipe.shipped, stage.overrides)
    )
    return replace(
        stage, recipe=replace(stage.recipe, own=own, shipped=shipped), overrides=overrides
    )
