"""`tiltyard species import`: a folder of species, written whole or not at all."""

import re
from itertools import chain, count
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.yaml_text import to_yaml
from tiltyard.monsters.arena.converting import convert
from tiltyard.monsters.arena.open5e import read_creatures
from tiltyard.monsters.arena.species import Species
from tiltyard.runs.outputs import require_empty, staged_folder


def import_species(folder: str, out: str) -> dict[str, Any]:
    location = require_empty(out)
    written: dict[str, dict[str, Any]] = {}
    skipped = []
    with staged_folder(location) as partial:
        partial.mkdir()
        for creature in read_creatures(Path(folder).expanduser()):
            values, left = convert(creature)
            if not any(one.get("damage") for one in values.get("abilities", {}).values()):
                skipped.append({"name": creature.name, "reason": "it has no action that hurts."})
                continue
            Species.model_validate(values)
            stem = "-".join(re.findall(r"\w+", values["name"]))[:60] or "creature"
            names = (f"{stem}{ending}.yaml" for ending in chain([""], map("-{}".format, count(2))))
            name = next(name for name in names if name not in written)
            notes = ("".join(filter(str.isprintable, one)) for one in left)
            heading = "".join(f"# Not expressed: {note}\n" for note in notes)
            (partial / name).write_text(heading + to_yaml(values), "utf-8")
            abilities = list(values["abilities"])
            written[name] = {"name": creature.name, "abilities": abilities, "not_expressed": left}
        if not written:
            raise BadInput(f"{folder} holds no creature with an action that hurts.")
    species = [{"file": name, **one} for name, one in written.items()]
    return {"out": str(location), "species": species, "skipped": skipped}
