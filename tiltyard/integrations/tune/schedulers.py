"""Tune's schedulers, set up for a sweep's results, which have `steps` and a `score`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

KEPT_ONE_IN = 3  # at each of ASHA's rungs, which lie as many times further on
_NO_LAST_RUNG = 2**62  # a run ends at its own limits


class _Ended(str):
    """Stands for a trial that Tune is not given again."""

    @property
    def trial_id(self) -> str:
        return self


class Asha(ASHAScheduler):
    """`histories` has the trials' steps and scores from before a resume, which still count."""

    def __init__(
        self,
        mode: str,
        interval: int,
        histories: Mapping[str, Iterable[tuple[int, float]]],
        ended: Iterable[str],
    ) -> None:
        super().__init__(
            "steps", "score", mode, _NO_LAST_RUNG, interval, KEPT_ONE_IN, stop_last_trials=False
        )
        self._histories = dict(histories)
        for name in ended:
            self.on_trial_add(None, _Ended(name))

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, trial)
        for steps, score in self._histories.pop(str(trial), ()):
            self.on_trial_result(tune_controller, trial, {"steps": steps, "score": score})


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
