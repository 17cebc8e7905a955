# @package _global_
# Rainbow on a Gymnasium environment.
steps: 100_000
agent:
  v_min: -10.0  # of the discounted return, after rewards are normalized
  v_max: 10.0
  target_every: 200
  epsilon_decay_steps: 10_000
