# The troll trains in four shafts against small and large gangs, either slow or quick.
format: 1
places:
  main shaft: {west: 10, east: 10}
  west adit: {west: 9, east: 10}
  east adit: {west: 10, east: 9}
  short drift: {west: 9, east: 9}
players:
  stragglers: {goblins: [8, 9], haste: [2, 2.3]}
  sprinters: {goblins: [8, 9], haste: [2.7, 3]}
  horde: {goblins: [13, 14], haste: [2, 2.3]}
  stampede: {goblins: [13, 14], haste: [2.7, 3]}
held_out:
  places:
    old gallery: {west: [9.2, 9.5], east: [9.5, 9.8]}
    new gallery: {west: [9.5, 9.8], east: [9.2, 9.5]}
  players:
    warband: {goblins: [10, 11], haste: [2.55, 2.68]}
    clan: {goblins: [11, 12], haste: [2.4, 2.55]}
