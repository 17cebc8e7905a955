# @package _global_
# Any agent on a Gymnasium environment. Keys that an agent lacks are skipped.
steps: 300_000
agent:
  hidden: [64, 64]
  learning_rate: 1.0e-3
  normalize_observations: true
  normalize_rewards: true
