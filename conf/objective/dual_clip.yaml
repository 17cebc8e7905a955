# @package _global_
# Dual-clip PPO: a negative label has zero gradient above a ratio of 3 (arXiv:1912.09729)
defaults:
  - override /classifier: ratio
  - override /margin: constant
  - override /weight: advantage
  - override /loss: capped_hinge

margin:
  epsilon: 0.2
  epsilon_positive: null
loss:
  cap: 2.0  # the paper's c, minus 1
