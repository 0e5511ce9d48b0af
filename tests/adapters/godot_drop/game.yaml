format: 1
name: Drop ✓
# tick_ms: 500
tick_ms: 100
max_seconds: 5
sides:
  ball: &side
    features:
      self: {frames: [0, 300], speed: [0, 50], timer: [0, 10], seed: [0, 1000], side: [0, 1]}
      entity: {distance: [0, 300]}
    actions: [Fall, Drop]
  ground: *side
settings:
  frames: {range: [1, 300]}
