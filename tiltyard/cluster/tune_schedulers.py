"""Tune's schedulers, set up for a sweep's results, which have `steps` and a `score`."""

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

KEPT_ONE_IN = 3  # at each of ASHA's rungs, which lie as many times further on
_NO_LAST_RUNG = 2**62  # a run ends at its own limits


def asha(mode: str, interval: int, ended: Mapping[str, Iterable[tuple[int, float]]]) -> Any:
    """`ended` has the steps and scores of trials from before a resume, which still set the bar."""
    scheduler: Any = ASHAScheduler(
        "steps", "score", mode, _NO_LAST_RUNG, interval, KEPT_ONE_IN, stop_last_trials=False
    )
    for name, history in ended.items():
        trial = SimpleNamespace(trial_id=name)
        scheduler.on_trial_add(None, trial)
        for steps, score in history:
            scheduler.on_trial_result(None, trial, {"steps": steps, "score": score})
    return scheduler


def pbt(
    mode: str,
    interval: int,
    mutations: Mapping[str, list[Any] | Callable[[], Any]],
    bounded: Callable[[dict[str, Any]], dict[str, Any]],
) -> Any:
    """Not `synch`, which waits for ever if the last trial to arrive has finished or failed."""
    return PopulationBasedTraining(
        time_attr="steps",
        metric="score",
        mode=mode,
        perturbation_interval=interval,
        hyperparam_mutations={"trial": {"values": dict(mutations)}},
        custom_explore_fn=lambda config: {
            "trial": config["trial"] | {"values": bounded(config["trial"]["values"])}
        },
        log_config=False,
    )
