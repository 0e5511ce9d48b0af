# Slow and thick-skinned. It waits for the players to bunch up, and breathes on them.
format: 1
name: drake
family: beast
health: 400
speed: 4
resistances: {physical: 0.2, fire: 0.7, holy: -0.1}
abilities:
  melee: {name: jaws, damage: 16, reach: 2.2, cooldown: 1.1}
  ranged: {name: ember, damage: 10, type: fire, reach: 10, cooldown: 1.6}
  stun: {name: tail, damage: 14, stun: 1.5, reach: 3, cooldown: 6}
  area: {name: breath, damage: 36, type: fire, reach: 7, radius: 3.5, cooldown: 5}
  buff: {name: bellow, boost: 0.4, lasts: 6, cooldown: 14}
