# @package _global_
# PPO with rollback: a sample beyond its margin is penalized (Truly PPO, arXiv:1903.07940)
defaults:
  - override /classifier: ratio
  - override /margin: constant
  - override /weight: advantage
  - override /loss: leaky_hinge

margin:
  epsilon: 0.2
  epsilon_positive: null
loss:
  slope: -0.3  # the authors' value for MuJoCo
