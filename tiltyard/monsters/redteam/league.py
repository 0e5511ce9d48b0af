"""`tiltyard harden --rounds`: a league, which hunts for exploits and trains against them in turn.

Round 0 is the monster as it was given. Each later round trains the last round that was kept against
the pool of that round's hunt. It is kept, and hunted, unless it has lost its ordinary play.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, count_noun
from tiltyard.core.options import option
from tiltyard.loop.stopping import raise_on_signal
from tiltyard.monsters.bundles.game_setup import evaluate_monster
from tiltyard.monsters.game.exploits import (
    FILE,
    Exploit,
    ExploitFile,
    ExploitOpponents,
    exploits_to_yaml,
    opposing_side,
)
from tiltyard.monsters.playtest.simulation import LoadedMonster, load_monster
from tiltyard.monsters.redteam.commands import (
    check_threshold,
    hardening_keys,
    read_hunt,
    read_keys,
    read_report,
    write_findings,
)
from tiltyard.monsters.redteam.league_folder import POOL, LeagueFolder, LeagueSettings, Round
from tiltyard.monsters.redteam.playing import play_exploits
from tiltyard.monsters.redteam.pool import as_many_as_fit, earlier_exploits, variants
from tiltyard.monsters.redteam.search import GAME_FLAWS, RedTeam
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.store import location_of, staged_folder
from tiltyard.training.configure import configure_new, find_init
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.recipe import read_recipe_source
from tiltyard.training.train import train
from tiltyard.workloads.base import refuse_unused_keys

_Log = Callable[[str], None]
_ORDINARY_FIGHTS = 4  # times `redteam.fights`, so that chance seldom sets a round aside
_LEAST_SEED = 2**20  # Hunts have seeds from here up, which leaves users theirs.
# Round 0 is stored with these keys applied, and each later round inherits them.
_GAME_KEYS = ("env.id", "env.kwargs.", "rules.", "python_path")


def run_league(
    source: str,
    hunt: str | None,
    overrides: Overrides,
    *,
    rounds: int,
    threshold: float | None,
    max_loss: float | None,
    out: str | None,
    local: bool,
    resume: bool,
    log: _Log,
) -> dict[str, Any]:
    """Harden a monster for up to `rounds` rounds, and return the result. `passed` is the verdict.

    `hunt` names exploits that are known already. A limit that is None has its default, or on a
    resume its stored value.
    """
    check_threshold(threshold or 0)
    if not 0 <= (max_loss or 0) <= 1:
        raise BadInput(f"{option('max_loss')} is a share of fights, from 0 to 1.")
    if resume and not out:
        raise BadInput(f"{option(resume=True)} needs {option('out')}, the league's folder.")
    limits = {"threshold": threshold, "max_loss": max_loss}
    given = LeagueSettings(
        source=str(location_of(source)),
        hunt=hunt and str(location_of(hunt)),
        keys=read_overrides(overrides),
        **{name: value for name, value in limits.items() if value is not None},
    )
    if resume and out:
        folder = LeagueFolder(out)
        opened = folder.resumed(given)
    else:
        loaded, given, known = _prepare(source, hunt, given)
        folder = LeagueFolder(out or RunFolder.unused(f"{loaded.stem}-hardened").path)
        opened = folder.begun(given, loaded.find_origin(), known)
    with opened:
        try:
            with raise_on_signal():
                return League(folder, local, log).play(rounds)
        except KeyboardInterrupt:
            log(f"To go on with the league, add {option(out=folder.path, resume=True)}.")
            raise


def _prepare(
    source: str, hunt: str | None, given: LeagueSettings
) -> tuple[LoadedMonster, LeagueSettings, str | None]:
    """Check a new league. Return its monster, its settings and the text of its first pool."""
    file, found_with = read_hunt(hunt) if hunt else (None, {})
    side = {"redteam.side": file.side} if file and file.side else {}
    settings = given.model_copy(update={"keys": found_with | side | given.keys})
    config, keys = read_keys(settings.keys)
    loaded = load_monster(source, {key: keys[key] for key in keys if key.startswith(_GAME_KEYS)})
    # A mistake in a key of training would otherwise show only after the first hunt.
    loaded.find_origin().config.refuse_held_out()
    keys = hardening_keys(loaded.find_origin()) | keys
    recipe = read_recipe_source("harden")[1].with_overrides(keys)
    refuse_unused_keys([configure_new(recipe, find_init(keys))], recipe.overrides)
    if not (file or loaded.setup.match_config.exploits):
        return loaded, settings, None
    players = opposing_side(loaded.declaration, loaded.side_name, config.side)
    if file:
        # This is built only to report a mistake in the file by its line.
        ExploitOpponents.from_file(file, loaded.declaration, loaded.side_name, 1)
        if (theirs := opposing_side(loaded.declaration, loaded.side_name, file.side)) != players:
            raise BadInput(f"{hunt} has exploits of the side {theirs}, not of {players}.")
    known = as_many_as_fit(
        [*(file.listed if file else ()), *earlier_exploits(loaded.setup, players)]
    )
    return loaded, settings, exploits_to_yaml(players, known) if known else None


class League:
    """Plays the rounds of the league in a folder. Whatever is there already is not done again."""

    def __init__(self, folder: LeagueFolder, local: bool, log: _Log) -> None:
        self._folder, self._local, self._log = folder, local, log
        self._settings = folder.settings
        self._config, self._keys = read_keys(folder.settings.keys)

    def play(self, rounds: int) -> dict[str, Any]:
        """Go on until a hunt passes, or finds what no training mends, or `rounds` have trained."""
        folder = self._folder
        while not folder.rounds or (len(folder.rounds) <= rounds and not self._reason_to_stop()):
            if number := len(folder.rounds):
                self._train(number)
            folder.add(self._judge(number))
        return self._result()

    def _reason_to_stop(self) -> str | None:
        kept = self._folder.last_kept
        report = read_report(self._folder.hunt(kept.round))
        if report["passed"]:
            return f"The red team finds nothing that fails round {kept.round}."
        for found in report["exploits"]:
            if found["fails"] and found["flaw"] in GAME_FLAWS:
                return (
                    f"Training cannot mend the flaw {found['flaw']!r}, so change the game or its "
                    f"rules. {found['what']}"
                )
        return None

    def _train(self, number: int) -> None:
        run = RunFolder(self._folder.run(number))
        if run.read_status().get("state") == "finished":
            return
        if run.has_begun():
            train(out=run.path, local=self._local, resume=True)
            return
        parent = self._folder.last_kept.round
        origin = load_monster(self._folder.run(parent)).find_origin()
        keys = hardening_keys(origin) | self._training_keys()
        if (pool := self._folder.hunt(parent) / POOL).is_file():
            # Each round that was set aside halves the exploits' share of the next try.
            share = origin.setup.match_config.exploit_share / 2 ** (number - parent - 1)
            keys |= {"env.kwargs.exploits": str(pool), "env.kwargs.exploit_share": share}
        self._log(f"Round {number}: training on from round {parent}.")
        train("harden", keys, out=run.path, local=self._local)

    def _training_keys(self) -> Keys:
        return {key: value for key, value in self._keys.items() if not key.startswith(_GAME_KEYS)}

    def _judge(self, number: int) -> Round:
        """Score a round's ordinary play, and hunt it unless that sets it aside."""
        loaded = load_monster(self._folder.run(number))
        start = self._config.held_out("hardening").start
        fights = range(start, start + _ORDINARY_FIGHTS * self._config.fights)
        scores = evaluate_monster(loaded.monster, loaded.setup, fights)
        played = Round(
            round=number,
            pool=len(file.listed) if number and (file := loaded.setup.match_config.exploits) else 0,
            monster_wins=scores["success_rate"] or 0,
            lore_adherence=scores.get("lore_adherence"),
        )
        first, most = self._folder.rounds[0] if number else played, self._settings.max_loss
        target = getattr(loaded.find_origin().config.policy, "lore_target", None)
        if why := reason_to_set_aside(first, played, most, target):
            self._log(f"Round {number} is set aside. {why}")
            return played.model_copy(update={"set_aside": why})
        seed = int(seeds.generator(self._config.seed, "hunt", number).integers(_LEAST_SEED, 2**31))
        if not self._folder.hunt(number).exists():
            self._log(f"Round {number} wins {played.monster_wins:.1%} of its ordinary fights.")
            self._hunt(number, loaded, seed)
        report = read_report(self._folder.hunt(number))
        failures = [found["id"] for found in report["exploits"] if found["fails"]]
        self._log(f"Round {number} {f'fails by {_listed(failures)}' if failures else 'passes'}.")
        verdict = {"seed": seed, "win_rates": report["win_rates"], "failures": failures}
        return played.model_copy(update=verdict)

    def _hunt(self, number: int, loaded: LoadedMonster, seed: int) -> None:
        folder, config = self._folder, self._config.model_copy(update={"seed": seed})
        known = _exploits_in(folder.hunt(folder.last_kept.round) / POOL if number else folder.given)
        with staged_folder(folder.hunt(number)) as staged:
            team = RedTeam(loaded, config, self._settings.threshold, known)
            write_findings(
                team, str(folder.run(number)), {}, staged, folder.hunt(number), self._log
            )
            if not team.players:
                return
            others = enumerate(variants(team.players, config.margin), 1)
            new = [
                *_exploits_in(staged / FILE),
                *(_named(one, f"variant-{n}") for n, one in others),
            ]
            # The known exploits that win least against this monster are the first to be left out.
            if pool := as_many_as_fit([*_of_round(number, new), *team.known]):
                (staged / POOL).write_text(exploits_to_yaml(team.players.side, pool), "utf-8")

    def _result(self) -> dict[str, Any]:
        folder, kept = self._folder, self._folder.last_kept
        trained = count_noun(len(folder.rounds) - 1, "round")
        return {
            "path": str(folder.path),
            "passed": not kept.failures,
            "reason": self._reason_to_stop()
            or f"After {trained}, it still fails by {_listed(kept.failures)}. To go on, give more "
            f"{option('rounds')}, with {option(out=folder.path, resume=True)}.",
            "round": kept.round,
            "threshold": self._settings.threshold,
            "fights": self._config.fights,
            "monster_wins": {"before": folder.rounds[0].monster_wins, "after": kept.monster_wins},
            "exploits": self._compare_exploits(),
            "rounds": [folder.describe(each) for each in folder.rounds],
        }

    def _compare_exploits(self) -> list[dict[str, Any]]:
        """Return what each hunt's findings win against the first monster and the last."""
        folder, exploits, side = self._folder, list[Exploit](), None
        for each in folder.rounds:
            if (path := folder.hunt(each.round) / FILE).is_file():
                file = ExploitFile.read(path)
                exploits, side = [*exploits, *_of_round(each.round, file.listed)], file.side
        if not side:
            return []
        rates = {}
        for number in {0, folder.last_kept.round}:
            loaded = load_monster(folder.run(number))
            specs = loaded.setup.fight_specs(self._config.held_out("hardening"))
            rates[number] = play_exploits(loaded, side, exploits, specs).won.mean(1).tolist()
        rows = zip(exploits, rates[0], rates[folder.last_kept.round], strict=True)
        return [{"id": one.id, "before": before, "after": after} for one, before, after in rows]


def reason_to_set_aside(
    first: Round, played: Round, max_loss: float, lore_target: float | None
) -> str | None:
    """Say what a round has lost of the first one's ordinary play, if it is more than `max_loss`."""
    scores = {"ordinary wins": (first.monster_wins, played.monster_wins)}
    # Training asks for no more than its target, and a monster with no target has no character.
    adherence = played.lore_adherence
    if lore_target and adherence is not None and adherence < lore_target - max_loss:
        scores["lore adherence"] = first.lore_adherence or 0, adherence
    for name, (before, after) in scores.items():
        if after < before - max_loss:
            allowed = option(max_loss=f"{max_loss:g}")
            return f"Its {name} fell from {before:.1%} to {after:.1%}, by more than {allowed}."
    return None


def _exploits_in(path: Path) -> Sequence[Exploit]:
    return ExploitFile.read(path).listed if path.is_file() else ()


def _named(exploit: Exploit, name: str) -> Exploit:
    return exploit.model_copy(update={"id": name})


def _of_round(number: int, exploits: Sequence[Exploit]) -> list[Exploit]:
    return [_named(exploit, f"hunt-{number}/{exploit.id}") for exploit in exploits]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names)
