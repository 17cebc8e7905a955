# @package _global_
# PPO on a Gymnasium environment: the same network and schedule as HPO.
steps: 200_000
agent:
  n_envs: 16
  n_steps: 64
  batch_size: 256
  n_epochs: 4
  learning_rate: 3.0e-3
  lr_schedule: linear
  layer_norm: true
  vf_coef: 0.5
  gae_lambda: 0.95
  ent_coef: 0.01
  ent_coef_final: 0.0
  clip_range: 0.2
  clip_schedule: constant
