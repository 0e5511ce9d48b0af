# Lives on what it drains, behind a cloud of bats. The sun and holy weapons burn it.
format: 1
name: vampire
family: undead
health: 300
speed: 4.8
regeneration: 1
sunlight_damage: 2
resistances: {physical: 0.2, holy: -0.3, shadow: 0.8}
abilities:
  melee: {name: claws, damage: 12, cooldown: 0.8}
  special: {name: bite, damage: 24, type: shadow, drain: 1, cooldown: 4}
  ranged: {name: blood dart, damage: 9, type: shadow, drain: 0.5, reach: 10, cooldown: 1.5}
  stun: {name: gaze, stun: 2, reach: 8, cooldown: 6}
  area: {name: crimson mist, damage: 18, type: shadow, reach: 6, radius: 3, cooldown: 8}
  summon: {name: bats, count: 2, health: 20, damage: 4, lasts: 12, cooldown: 14}
  leap: {name: mist step, damage: 10, reach: 8, cooldown: 7}
