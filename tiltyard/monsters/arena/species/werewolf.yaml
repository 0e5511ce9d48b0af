# Fast, and at its best in the thick of it. It has nothing to throw, and it fears fire.
format: 1
name: werewolf
family: beast
health: 270
speed: 5.8
regeneration: 2
resistances: {physical: 0.25, fire: -0.25}
abilities:
  melee: {name: claws, damage: 10, cooldown: 0.6}
  special: {name: maul, damage: 28, cooldown: 5}
  area: {name: whirl, damage: 20, reach: 0, radius: 3, cooldown: 6}
  buff: {name: howl, boost: 0.6, heal: 20, lasts: 6, cooldown: 10}
  leap: {name: pounce, damage: 24, stun: 1, reach: 9, cooldown: 5}
