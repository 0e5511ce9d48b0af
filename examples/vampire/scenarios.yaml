# The vampire trains against brutes, who are mighty, and against veterans, who are skilled.
format: 1
places:
  crypt: {pillars: [5, 6], dawn: [45, 60]}
  cloister: {pillars: [5, 6], dawn: [18, 28]}
  hall: {pillars: 2, dawn: [45, 60]}
  courtyard: {pillars: 2, dawn: [0, 8]}
players:
  brute champion: {players: 1, might: 4.24, skill: [0.5, 0.65]}
  veteran champion: {players: 1, might: 3.92, skill: [0.85, 1]}
  brute pair: {players: 2, might: 2.15, skill: [0.5, 0.65]}
  veteran pair: {players: 2, might: 1.99, skill: [0.85, 1]}
  brute party: {players: 3, might: 1.42, skill: [0.5, 0.65]}
  veteran party: {players: 3, might: 1.31, skill: [0.85, 1]}
  brute raid: {players: 4, might: 1.06, skill: [0.5, 0.65]}
  veteran raid: {players: 4, might: 0.98, skill: [0.85, 1]}
held_out:
  places:
    ruin: {pillars: [3, 4], dawn: [9, 17]}
    chapel: {pillars: [3, 4], dawn: [30, 44]}
  players:
    seasoned champion: {players: 1, might: 4.08, skill: [0.7, 0.8]}
    seasoned pair: {players: 2, might: 2.07, skill: [0.7, 0.8]}
    seasoned party: {players: 3, might: 1.36, skill: [0.7, 0.8]}
    seasoned raid: {players: 4, might: 1.02, skill: [0.7, 0.8]}
