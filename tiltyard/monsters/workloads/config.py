"""The configs of runs in a game."""

import hashlib
import warnings
from collections.abc import Mapping
from typing import Any, Self

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.envs.source import EnvConfig
from tiltyard.monsters.rules.file import RuleFile, RulesConfig
from tiltyard.monsters.rules.signing import is_same_key
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.control.config import ControlRun, env_references


class GameConfig(Section):
    """The sections that say which game is played, and under which rules. Stages mix it in."""

    env: EnvConfig
    rules: RulesConfig

    @property
    def references(self) -> list[str]:
        """The values that may name the user's own code: the game's, and then the stage's."""
        game = str(self.env.kwargs.get("game", ""))
        return [*env_references(self.env), game, *super().references]  # type: ignore[misc]

    def refuse_held_out(self) -> None:
        """Refuse to train on the held-out scenarios, or to choose a checkpoint by them."""
        if self.env.kwargs.get("held_out"):
            raise BadInput(
                "Held-out scenarios are kept from training, and from the choice of its best "
                "checkpoint. Give held_out=true only to `tiltyard eval`."
            )

    def with_digests(self, files: Mapping[str, str], rules: RuleFile | None) -> Self:
        """Return the config with the digests of the files and the rules that the game uses."""
        digests = {
            name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in files.items()
        }
        used = rules and rules.identity()
        return self.changed("env", files=digests or None).changed("rules", used=used)

    def with_kept_files(self, run: str, overrides: Mapping[str, Any]) -> Self:
        """Return the config with the run's own copies of its files, which nobody edits or moves."""
        config, used = self, self.rules.used
        for name in self.env.files or ():
            is_given = f"env.kwargs.{name}" in overrides
            if not is_given and (kept := RunFolder.existing(run).kept(name)):
                config = config.changed("env", kwargs=config.env.kwargs | {name: str(kept)})
        if "rules.file" in overrides or not used:
            return config
        if not (kept := RunFolder.existing(run).kept("rules")):
            return config
        identity = RuleFile.read(kept).identity()
        has_its_signer = is_same_key(used.signer, identity.signer)
        if self.rules.trusted_key and not has_its_signer:  # The key's file may be gone.
            raise BadInput(
                f"{kept} has been changed: it has lost the signature it had in training."
            )
        if identity.sha256 != used.sha256 or not has_its_signer:
            warnings.warn(f"These weights were trained under {used}, not {kept}.", stacklevel=4)
        trusted_key = overrides.get("rules.trusted_key")
        return config.changed("rules", file=str(kept), trusted_key=trusted_key)

    @classmethod
    def scoring_keys(cls, values: Mapping[str, Any]) -> list[Any]:
        """Return what two stored configs must share for their evaluations to be compared."""
        env, rules = values["env"], values.get("rules", {})
        kwargs, *others = ControlRun.scoring_keys(values)
        return [
            {key: value for key, value in kwargs.items() if key != "lore"},  # Its digest counts.
            *others,
            *(env.get("files") or {}).values(),
            *([rules["used"]["sha256"], rules["penalty"]] if rules.get("used") else ()),
        ]


class GameRun(GameConfig, ControlRun):
    """The config of a control policy in a game."""

    def refuse_held_out(self) -> None:
        for config in (self, self.for_evaluation()):
            GameConfig.refuse_held_out(config)


def rules_events(rules: RuleFile | None) -> tuple[tuple[str, str], ...]:
    """Return the event that records a run's rules as it starts."""
    return (("rules", f"Under the rules of {rules.describe()}."),) if rules else ()
