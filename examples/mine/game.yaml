# A troll guards the gold in a mine shaft, and goblins come for it from both ends.
format: 1
name: Mine
tick_ms: 100
max_seconds: 40

sides:
  troll:
    features:
      self:
        position: [-10, 10]     # the gold lies at 0
        stamina: [0, 100]
      world:
        gold: [0, 3]
        goblins_left: [0, 20]
      entity:
        distance: [0, 20]
        offset: [-20, 20]       # from the troll; east is positive
        carrying: flag
    actions:
      Hunt:
        Chase: [West, East]
        Smash: [Club, Stomp, Poise]
      Guard:
        Return: [Home]
        Breathe: [Rest]
    hold_ms: {intent: 500, tactic: 200}
  goblins:
    features:
      world:
        gold: [0, 3]
        goblins_left: [0, 20]
      entity:                   # each goblin
        distance: [0, 20]       # from the troll
        offset: [-20, 20]
        carrying: flag
    actions: [Run, Wait]

settings:
  goblins: {range: [1, 20], whole: true}
  haste: {range: [0.5, 4], default: 2}      # metres a second

opponents:
  scout: {goblins: 2}
  gang: {goblins: [8, 14], haste: [2, 3]}

lessons:
  scouts: {opponents: [scout]}
  raid: {opponents: [gang]}
