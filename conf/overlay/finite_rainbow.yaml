# @package _global_
# Rainbow on a finite MDP.
steps: 100_000
agent:
  hidden: [64, 64]
  target_every: 200
  epsilon_decay_steps: 10_000
