"""EnvPool's environments, by the name `envpool:TASK` or from a factory, with the run's seeds."""

from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from tiltyard.core.errors import BadInput, require_extra, suggest
from tiltyard.envs import atari

PACKAGE = "envpool"
_NO_LIMIT = 2**31 - 1
_SET_BY_THE_RUN = ("num_envs", "batch_size", "seed", "env_seed")
_MAKE_OPTIONS = ("from_pixels", "render_width", "render_height", "render_camera_id")


class SeededPool(VectorEnv[Any, Any, Any]):
    """A pool that is made anew at each seeded reset, since EnvPool takes a seed only then."""

    autoreset_mode = AutoresetMode.NEXT_STEP

    def __init__(self, pool: Any, **changes: Any) -> None:
        self._pool = pool
        self._config = pool.spec.config._replace(env_seed=[], **changes)
        self.metadata = dict(pool.metadata)
        self.num_envs = pool.num_envs
        self.observation_space = self.single_observation_space = pool.single_observation_space
        self.action_space = self.single_action_space = pool.single_action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            old = self._pool
            self._pool = type(old)(type(old.spec)(self._config._replace(seed=seed)))
            # `envpool.make` keeps the options for rendering beside the config.
            vars(self._pool).update((k, v) for k, v in vars(old).items() if k.startswith("_render"))
            old.close()
        observations, info = self._pool.reset(options=options)
        return observations, _without_ids(info)

    def step(self, actions: Any) -> Any:
        *answer, info = self._pool.step(actions)
        return *answer, _without_ids(info)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()


def _without_ids(info: Mapping[str, Any]) -> dict[str, Any]:
    return {key: info[key] for key in info if key not in ("env_id", "players", "elapsed_step")}


def with_seeds(env: Any) -> Any:
    """Return a pool in a form that takes seeds and pays true rewards, and anything else as is."""
    if not any(kind.__module__.startswith(f"{PACKAGE}.") for kind in type(env).__mro__):
        return env
    config = env.spec.config
    if env.is_async or config.max_num_players > 1:
        raise BadInput("An EnvPool must have one player, and no batch_size below its num_envs.")
    if "noop_max" not in config._fields:  # Only Atari has it.
        return SeededPool(env)
    require_extra(PACKAGE, "ale_py")
    fire = atari.find_fire(config.task, full_action_space=config.full_action_space)
    return atari.for_learning(
        SeededPool(env, episodic_life=False, reward_clip=False),
        is_episodic=config.episodic_life,
        fire=fire if config.use_fire_reset else None,
        clips=config.reward_clip,
    )


def make_pool(num_envs: int, task_id: str, num_threads: int = 1, **kwargs: Any) -> Any:
    """Make one of EnvPool's tasks. Each collector is a process, so it takes one thread."""
    import envpool

    options = _in_its_words(kwargs) | {"num_envs": num_envs, "num_threads": num_threads}
    return with_seeds(envpool.make_gymnasium(task_id, **options))


def find_pool(name: str, kwargs: Mapping[str, Any]) -> EnvSpec:
    """Return a spec for `envpool:NAME`, having checked the name and the arguments."""
    require_extra(PACKAGE, PACKAGE)
    import envpool

    # The name may also be that of EnvPool's own factory, as in `envpool:make_gymnasium`.
    task = str(kwargs.get("task_id", name))
    if task not in (tasks := envpool.list_all_envs()):
        hint = suggest(task, tasks) or " Give envpool:TASK, as in envpool:Pong-v5."
        raise BadInput(f"EnvPool has no task {task}.{hint}")
    config = envpool.make_spec(task).config
    known = {*config._fields, *_MAKE_OPTIONS, "task_id"}
    for key in _in_its_words(kwargs):
        if key in _SET_BY_THE_RUN:
            raise BadInput(f"Leave out env.kwargs.{key}. EnvPool gets env.count and seed.")
        if key not in known:
            written = next(iter(kwargs.keys() & {key}), "reward_clipping")
            raise BadInput(f"EnvPool's {task} takes no env.kwargs.{written}.{suggest(key, known)}")
    maker: Any = make_pool
    return EnvSpec(
        f"{PACKAGE}/Pool",
        vector_entry_point=maker,
        kwargs={"task_id": task},
        reward_threshold=getattr(config, "reward_threshold", None),
        max_episode_steps=limit if (limit := config.max_episode_steps) < _NO_LIMIT else None,
    )


def _in_its_words(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe `atari` has ALE's name for clipping. EnvPool's own name, if given, wins."""
    renamed = {"reward_clip": kwargs["reward_clipping"]} if "reward_clipping" in kwargs else {}
    return renamed | {key: value for key, value in kwargs.items() if key != "reward_clipping"}
