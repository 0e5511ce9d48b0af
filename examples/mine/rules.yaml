format: 1
version: 1
rules:
  - id: no-nap-while-robbed
    when: any(entity.carrying and entity.distance < 3)
    never: Breathe
    reason: Not even a troll rests while its gold walks past.

  - id: stay-near-the-gold
    when: (self.position > 7 or self.position < -7) and not any(entity.carrying)
    prefer: Guard
    reason: It is a guardian, not a hunter.
