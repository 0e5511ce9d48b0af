# Frail up close. It keeps its skeletons between itself and the players, and casts from behind them.
format: 1
name: lich
family: undead
health: 240
speed: 4.6
resistances: {physical: 0.1, fire: 0.3, holy: -0.3, shadow: 1}
abilities:
  melee: {name: cold touch, damage: 6, type: shadow, cooldown: 1}
  ranged: {name: grave bolt, damage: 17, type: shadow, drain: 0.2, reach: 13, cooldown: 0.9}
  stun: {name: dread, stun: 2, reach: 10, cooldown: 7}
  area: {name: pyre, damage: 24, type: fire, reach: 11, radius: 3, cooldown: 7}
  summon: {name: skeletons, count: 3, health: 26, damage: 4, lasts: 15, cooldown: 16}
