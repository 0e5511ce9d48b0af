format: 1
name: Arena
tick_ms: 100
max_seconds: 60

sides:
  monster:
    features: &features       # in metres and seconds; health is a share of the whole
      self:
        health: [0, 1]
        x: [-12, 12]
        y: [-12, 12]
        room: [0, 12]         # to the nearest wall
        stunned: [0, 3]
        winding_up: [0, 1]    # until its ability lands
        buffed: [0, 10]
        hidden: flag
        cover: flag           # beside a pillar, and so in the shade
        in_danger: flag       # an area attack is about to land here
        since_hit: [0, 3]
        minions: [0, 3]
        evasion_cooldown: [0, 3]
        melee_cooldown: [0, 2]    # each at its most where the species lacks the ability
        special_cooldown: [0, 5]
        ranged_cooldown: [0, 2]
        stun_cooldown: [0, 5]
        area_cooldown: [0, 5]
        summon_cooldown: [0, 5]
        buff_cooldown: [0, 5]
        leap_cooldown: [0, 5]
      world:
        phase: [0, 3]         # 0 until first blood, then 1 to 3 by thirds of the monster's health
        time: [0, 60]
        players: [0, 4]       # alive
        player_health: [0, 1]
        objective: [0, 1]     # the players win when they have held the altar this far
        altar_distance: [0, 20]
        patrol: [0, 1]        # of the monster's round
        sunlight: flag
      entity:
        distance: [0, 20]
        health: [0, 1]
        foe: flag
        line_of_sight: flag
        threat: [0, 40]       # damage a second, less with distance
        cover: flag
        x: [-12, 12]
        y: [-12, 12]
        facing_away: flag
        neighbours: [0, 3]    # of its own side, within 3 m
        rusher: flag
        kiter: flag
        defender: flag
        skill: [0, 1]
        resists_physical: [-1, 1]
        resists_fire: [-1, 1]
        resists_holy: [-1, 1]
        resists_shadow: [-1, 1]
        attack_cooldown: [0, 2]
        power_cooldown: [0, 5]
        winding_up: [0, 1]
        stunned: [0, 3]
        buffed: flag
        guarding: flag
    actions:
      Kite:
        MaintainDistance: [MoveAway, Approach, Dodge]
        UseRanged: [Shoot, MoveAway, Approach]
        KiteInCircle: [StrafeLeft, StrafeRight, Shoot]
      Burst:
        MeleeCombo: [Approach, Swing, Thrust, Parry]
        SpecialAbility: [Approach, Special, Swing]
        FinishMove: [Approach, Execute, Parry]
      CrowdControl:
        StunPriority: [Approach, Stun, MoveAway]
        AOEAtCluster: [Approach, Blast, MoveAway]
        SeparateEnemies: [Approach, Shove]
      Flank:
        CircleBehind: [StrafeLeft, StrafeRight, Backstab]
        HuntBackline: [Approach, Thrust, Dodge]
      Retreat:
        Flee: [Sprint, Dodge]
        TakeCover: [SeekCover, Parry]
        Recover: [Rest, MoveAway]
      Summon:
        CallMinions: [Call, MoveAway]
        Rally: [Roar, Approach]
      Patrol:
        WalkRoute: [Advance, Hold]
        GuardAltar: [Advance, Swing, Parry]
      Ambush:
        LieInWait: [Hide, SeekCover]
        Stalk: [Creep, Hold]
        Pounce: [Leap, Approach]
    hold_ms: {intent: 600, tactic: 300, Retreat: 900, Patrol: 1200}

    difficulty:               # what a shipped monster holds back, to suit a player
      aggressive: [Shoot, Swing, Thrust, Shove, Backstab]
      risky: [Special, Execute, Stun, Blast, Leap, Call, Roar]

    map:                      # what the studio draws
      foe: entity.foe
      kinds: [entity.rusher, entity.kiter, entity.defender]
      landmarks: {altar: [0, 0, 2.5]}

    briefing:                 # what a language model is told, beside what it can do
      facts: [self.health, self.stunned, self.winding_up, self.melee_cooldown, self.in_danger,
              self.minions, world.players, world.objective, world.altar_distance,
              entity1.foe, entity1.distance, entity1.winding_up, entity1.kiter]
      stakes: [self.health, world.player_health]
      targets: {FinishMove: weakest, StunPriority: deadliest, AOEAtCluster: crowd, Rally: self,
                HuntBackline: frailest, Pounce: frailest, CallMinions: self, Recover: self,
                WalkRoute: waypoint, GuardAltar: altar}

    glossary:                 # the words by which lore speaks of this game
      circumstances:
        - when: self.health < 35%
          words: [wounded, hurt, injured, bleeding, bloodied, dying, near death, low health, low on health, low hp]
          means: The monster is wounded.
        - when: self.health > 80%
          words: [unhurt, unwounded, fresh, healthy, full strength, full health, unharmed, uninjured, unscathed]
          means: The monster is unhurt.
        - when: world.sunlight
          words: [sun, sunlight, sunshine, sunrise, daylight, day, daytime, dawn, noon, midday]
          means: The sun is shining.
          if_feared: [Ambush, Flank]
        - when: not world.sunlight
          words: [night, nightfall, midnight, dusk, sundown, sunset, dark, darkness, moonlight]
          means: It is night.
        - when: any(entity.defender and entity.distance < 3)
          words: [holy, radiant, blessed, priest, cleric, paladin, defender]
          means: A holy warrior is near.
          if_feared: [MeleeCombo]
        - when: any(entity.kiter and entity.line_of_sight and entity.distance < 11)
          words: [fire, flame, torch, mage, archer, kiter]
          means: An archer or a mage can see the monster.
          if_feared: [MeleeCombo, Pounce]
        - when: any(entity.rusher and entity.distance < 3)
          words: [silver, steel, blade, sword, warrior, rusher]
          means: A warrior is near.
          if_feared: [MeleeCombo]
        - when: count(entity.foe and entity.distance < 5) >= 2
          words: [surrounded, outnumbered, cornered, encircled, swarmed, mobbed, crowd, mob]
          means: The monster is surrounded by enemies.
          if_feared: [Burst]
        - when: world.players == 1
          words: [alone, lone, single foe, single enemy, one foe, one enemy, duel]
          means: The monster faces only one enemy.
        - when: any(entity.foe and entity.distance < 3)
          words: [close, near, nearby, adjacent, within reach, pressed]
          means: An enemy is close to the monster.
        - when: not any(entity.foe and entity.distance < 6)
          words: [far, afar, distant, out of reach]
          means: The enemies are far from the monster.
        - when: world.objective > 50%
          words: [altar is threatened, altar is held, losing the altar]
          means: The enemies are taking the altar.
      actions:
        Kite: [keeps its distance, keeps away, keeps at arm's length, keeps at bay, skirmishes]
        UseRanged: [uses ranged attacks, ranged attacks, ranged combat]
        Shoot: [launches projectiles, shoots, throws, hurls, flings, lobs, spits, casts, darts]
        MoveAway: [backs away, backs off]
        Dodge: [dodges, sidesteps, evades]
        Burst: [fights in close combat, charges, rushes, brawls, melee, close combat]
        Parry: [parries, blocks, deflects]
        Special: [bites, mauls, feeds, drains]
        Execute: [finishes off enemies, finishes, finishes off, killing blow]
        Stun: [stuns, dazes, paralyses, paralyzes, transfixes, mesmerises, mesmerizes, charms, gazes]
        Blast: [blasts, breathes, breathes fire, whirls, engulfs]
        Shove: [shoves, pushes, knocks back]
        SeparateEnemies: [separates its enemies, splits up, scatters]
        HuntBackline: [hunts the enemies at the back, hunts the backline]
        CircleBehind: [circles behind its enemies, circles behind, circles round]
        Flank: [flanks, outflanks]
        Backstab: [backstabs]
        Retreat: [flees, withdraws, runs away, runs off, runs for it, escapes, bolts, falls back,
                  gives ground, turns tail]
        TakeCover: [takes cover, ducks behind, takes shelter, shelters]
        Rest: [takes a rest, rests, catches its breath]
        Recover: [recovers its strength, recuperates, licks its wounds]
        Call: [summons, calls for help, calls for aid, calls for reinforcements, calls in,
               calls up, conjures, raises, raises the dead]
        Roar: [roars, howls, bellows]
        Patrol: [patrols, makes its rounds, walks its rounds]
        GuardAltar: [guards the altar, defends the altar, guards, defends]
        Ambush: [ambushes, waylays, lurks, skulks]
        Hide: [hides itself, hides, conceals itself]
        Stalk: [stalks, sneaks up on, creeps up on]
        Leap: [pounces, springs, lunges]

  players:                    # one order for the whole party, seen through its first living member
    features: *features
    actions: [OwnWay, Hold, Approach, Withdraw, Circle, Attack, Power, Guard, TakeCover, TakeAltar,
              North, East, South, West]

settings:
  players: {range: [0, 4], whole: true, default: 1}
  skill: {range: [0, 1], default: 0.5}
  style: {choices: [mixed, rusher, kiter, defender]}
  might: {range: [0.1, 10], default: 1}       # multiplies the players' health and damage
  pillars: {range: [0, 6], whole: true, default: [2, 6]}
  dawn: {range: [0, 60], default: 60}         # seconds until sunlight
  altar: {range: [0, 1], whole: true}         # 1 if the players can win by holding it

opponents:
  novice: {players: 1, might: 1.5, skill: [0, 0.6]}
  friends: {players: [2, 3], skill: [0.2, 0.8]}
  champion: {players: 1, might: 2.4, skill: [0.6, 1]}
  pair: {players: 2, might: 1.45, skill: [0.4, 1]}
  party: {players: 3, might: 1.1, skill: [0.2, 1]}
  raid: {players: 4, might: 0.9, skill: [0, 1]}

lessons:
  empty: {settings: {players: 0}}             # won by walking the round
  one_enemy: {opponents: [novice]}
  several_enemies: {opponents: [friends]}
  full_game: {opponents: [champion, pair, party, raid], settings: {altar: 1, dawn: [0, 60]}}
