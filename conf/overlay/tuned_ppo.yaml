# @package _global_
# preset=tuned for PPO: one setting for all five MinAtar games. docs/tuned.md gives the reasons.
agent:
  n_envs: 64
  n_steps: 16
  batch_size: 256
  n_epochs: 2
  learning_rate: 6.0e-3
  vf_coef: 0.2
  gamma: 0.997
  gae_lambda: 0.55
  ent_coef: 0.04
  ent_coef_final: 0.002
  layer_norm: true
  clip_range: 0.25
  clip_schedule: constant
  normalize_advantage: false
