format: 1
version: 1
rules:
  - id: a-moment-to-look
    when: world.time < 0.5
    never: Lunge
    reason: Players should see the yeti before it leaps at them.
