format: 1
version: 1
rules:
  - id: no-summons-by-day
    when: world.sunlight
    never: Summon
    reason: What it calls will not come out in the sun.

  - id: no-patrol-in-a-brawl
    when: any(entity.foe and entity.distance < 3) and world.objective < 25%
    never: Patrol
    reason: A monster that strolls off with a player at its throat looks broken.

  - id: save-its-skin
    when: self.health < 20%
    prefer: Retreat
    reason: It values its life, and the chase is the best part of the fight.
