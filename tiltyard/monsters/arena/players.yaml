# The three styles, written as species are. A buff of theirs reaches the whole party.
rusher:
  health: 100
  speed: 4.4
  resistances: {physical: 0.15}
  abilities:
    melee: {damage: 9, windup: 0.3, cooldown: 1}
    special: {damage: 22, windup: 0.6, cooldown: 5}
    stun: {damage: 4, stun: 1, reach: 1.8, windup: 0.4, cooldown: 9}
kiter:
  health: 75
  speed: 4
  resistances: {fire: 0.3}
  abilities:
    ranged: {damage: 10, reach: 11, windup: 0.3, cooldown: 1.1}
    area: {damage: 22, type: fire, reach: 11, radius: 2.2, windup: 0.7, cooldown: 6}
defender:
  health: 120
  speed: 3.7
  resistances: {physical: 0.25, shadow: 0.15}
  abilities:
    melee: {damage: 7, type: holy, windup: 0.3, cooldown: 1.1}
    buff: {heal: 8, boost: 0.2, lasts: 4, windup: 0.6, cooldown: 10}
