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
    map:                        # what the studio draws
      at: [self.position]
      entities: [entity.offset]
      relative: true
      health: world.gold
      kinds: [entity.carrying]
      landmarks: {gold: [0, 0, 0.6]}
    briefing:                   # what a language model is told
      facts:                    # distances are rounded so that the club's reach of 1.2 shows
        {self.position: 1, self.stamina: 10, world.gold: 1, entity1.present: 1, entity1.carrying: 1,
         entity1.distance: 0.8, entity1.offset: 0.8, entity2.distance: 0.8}
      stakes: [world.gold, world.goblins_left]
    glossary:                   # the words by which lore.md speaks of this game
      circumstances:
        - when: count(entity.distance < 3) >= 3
          words: [swarmed, surrounded]
          means: The monster is surrounded by goblins.
        - when: any(entity.distance < 2)
          words: [near, close, within reach]
          means: A goblin is close to the monster.
        - {when: self.position > 6 or self.position < -6, words: [daylight], if_feared: [Chase]}
      actions:
        Chase: [chases, pursues, runs after]
        Hunt: [hunts]
        Smash: [smashes]
        Club: [clubs, bashes]
        Guard: [guards, keeps watch]
        Return: [returns to the gold, goes back to the gold]
        Stomp: [stomps, stamps]
        Home: [goes home]
        Rest: [takes a rest, rests, catches its breath]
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
  west: {range: [7, 10], default: 10}       # metres from the gold to each end of the shaft
  east: {range: [7, 10], default: 10}

opponents:
  scout: {goblins: 2}
  gang: {goblins: [8, 14], haste: [2, 3]}

lessons:
  scouts: {opponents: [scout]}
  raid: {opponents: [gang]}
