import json

import gymnasium
import numpy as np
import pytest

from tests.running import cli_here
from tiltyard import BadInput
from tiltyard.monsters.arena.open5e import import_species
from tiltyard.monsters.arena.species import SHIPPED, read_species

TOAD = {
    "name": "Bog Toad",
    "type": "Beast",
    "hit_points": 36,
    "walk": 20,
    "swim": 40,
    "fly": None,
    "damage_resistances": ["fire", "cold", "slashing"],
    "damage_vulnerabilities": ["radiant"],
}
ACTIONS = {
    "Multiattack": "The toad makes four attacks.",
    "Nip": "Melee Weapon Attack: +3 to hit, reach 5 ft. Hit: 4 (1d4 + 2) piercing damage.",
    "Gulp": "Melee Weapon Attack: +3 to hit, reach 10 ft. Hit: 2 (1d4) slashing damage plus 7 "
    "(2d6) necrotic damage, or 90 (9d20) slashing damage on a Tuesday. The toad regains hit "
    "points, and the target is grappled.",
    "Belch": "Gas fills a 15-foot cone. Each creature there makes a saving throw, taking 25 "
    "(10d4) poison damage.",
    "Stare": "One creature within 20 ft. must succeed on a saving throw or be paralyzed.",
    "Croak": "The toad is heard a mile off.",
}
TRAITS = {"Mending": "It regains 5 hit points at the start of its turn.", "Damp": "It is damp."}


@pytest.fixture
def bestiary(tmp_path):
    files = {"Creature": [("toad", TOAD), ("moss", {"name": "Moss", "hit_points": 1})]}
    for kind, texts in {"CreatureAction": ACTIONS, "CreatureTrait": TRAITS}.items():
        files[kind] = [(one, {"name": one, "desc": texts[one], "parent": "toad"}) for one in texts]
    for name, rows in files.items():
        written = [{"pk": key, "fields": fields} for key, fields in rows]
        (tmp_path / f"{name}.json").write_text(json.dumps(written, indent=1))
    return tmp_path


def test_a_creature_becomes_a_species_and_what_was_lost_is_listed(bestiary):
    said = cli_here("species", "import", bestiary, "--out", bestiary / "out")
    toad = read_species(bestiary / "out/bog-toad.yaml")
    assert (toad.family, toad.health, toad.speed, toad.regeneration) == ("beast", 210, 5.6, 0.5)
    assert dict(toad.resistances) == {"physical": 0.17, "fire": 0.5, "holy": -0.5, "shadow": 0}
    melee, special, _, stun, area, *_ = dict(toad.abilities).values()
    assert (melee.name, melee.damage, melee.cooldown) == ("nip", 8, 0.6)
    assert (special.damage, special.type, special.drain, special.reach) == (24, "shadow", 0.5, 3.3)
    assert (area.damage, area.reach, stun.stun, stun.reach) == (20, 4.8, 1.5, 6.3)
    for lost in ("Croak", "Damp", "grappled", "poison damage", "resistance to cold", "swim speed"):
        assert lost in said
    assert "Skipped Moss" in said

    env = gymnasium.make("tiltyard/Arena-v0", species=bestiary / "out/bog-toad.yaml")
    assert np.isfinite(env.reset(seed=0)[0]).all()
    with pytest.raises(BadInput, match="holds something already"):
        import_species(str(bestiary), str(bestiary / "out"))


def test_a_faulty_bestiary_writes_nothing(bestiary):
    path = bestiary / "Creature.json"
    path.write_text(path.read_text().replace("36", '"many"'))
    with pytest.raises(BadInput, match=r"Creature\.json, line 2: hit_points"):
        import_species(str(bestiary), str(bestiary / "out"))
    assert not (bestiary / "out").exists()


def test_four_species_in_two_families_are_shipped():
    families = {name: read_species(name.upper()).family for name in SHIPPED}
    assert families == {
        "vampire": "undead",
        "lich": "undead",
        "werewolf": "beast",
        "drake": "beast",
    }


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("speed: 4.8", "speed: 480", "line 6: speed: 480 should be less than or equal to 15"),
        ("holy: -0.3", "hooly: -0.3", "line 9: unknown key 'hooly'. Did you mean holy"),
        ("damage: 12, ", "", "line 11: melee needs some damage or stun"),
        ("health: 300\n", "", "health is missing"),
    ],
)
def test_a_faulty_species_is_refused_with_its_line(tmp_path, old, new, cause):
    (tmp_path / "mine.yaml").write_text(SHIPPED["vampire"].read_text().replace(old, new))
    with pytest.raises(BadInput, match=cause):
        read_species(tmp_path / "mine.yaml")


def test_an_unknown_species_is_refused():
    with pytest.raises(BadInput, match="Did you mean werewolf"):
        read_species("warewolf")
