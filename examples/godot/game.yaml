# A yeti and some hunters try to push each other off an ice floe. fight.gd plays it.
format: 1
name: Floe
tick_ms: 200                    # six physics frames
max_seconds: 20

sides:
  yeti:
    features:
      self:
        edge: [0, 5.5]          # metres to the water
        outward: [-12, 12]      # its speed towards the water, in metres a second
        speed: [0, 12]
        stamina: [0, 100]
      world:
        hunters: [0, 6]
        time: [0, 30]
        splash: flag            # A hunter has just fallen in.
      entity:                   # each hunter
        distance: [0, 14]
        closing: [-12, 12]      # how fast the distance shrinks
        ice_behind: [0, 11]     # how far a blow would have to send it
        receding: [-12, 12]     # its own speed in that direction
    actions:
      Attack:
        Chase: [Run, Lunge]
        Strike: [Swat]
      Guard:
        Return: [Home]
        Stand: [Brace, Roar]
    hold_ms: {intent: 200, tactic: 200}
    glossary:                   # the words by which lore.md speaks of this game
      circumstances:
        - when: world.splash
          words: [triumphant, a hunter falls]
          means: A hunter has just fallen into the water.
        - when: count(entity.distance < 1.3) >= 2
          words: [surrounded, mobbed]
          means: The monster is surrounded by hunters.
        - when: self.edge < 2
          words: [water, sea]
          if_feared: [Lunge]
      actions:
        Chase: [chases, pursues]
        Lunge: [lunges, leaps]
        Swat: [swats, lashes out]
        Brace: [braces itself, digs in]
        Roar: [roars, bellows]

settings:
  hunters: {range: [1, 6], whole: true, default: 3}
  daring: {range: [1, 6], default: 3}       # how hard they push, in metres a second squared

opponents:
  party: {hunters: 3, daring: [2.5, 4]}

lessons:
  hunt: {opponents: [party]}
