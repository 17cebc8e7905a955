# @package _global_
# preset=tuned for HPO: one setting for all five MinAtar games. docs/reference/defaults.md gives the reasons.
defaults:
  - override /margin: constant

margin:
  epsilon: 0.25
agent:
  filters: 32
  hidden: [256]
  layer_norm: true
  n_envs: 64
  n_steps: 16
  batch_size: 256
  n_epochs: 2
  learning_rate: 2.0e-3
  weight_decay: 0.04
  vf_coef: 0.4
  normalize_rewards: true
  gamma: 0.998
  gae_lambda: 0.6
  barrier_coef: 0.02
  noise_steps: 16
  sharpening: 8
  labels: gae
