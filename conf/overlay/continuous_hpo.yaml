# @package _global_
# HPO on a Gymnasium environment with continuous (Box) actions. docs/reference/defaults.md gives the reasons.
agent:
  n_steps: 128
  learning_rate: 2.0e-3
  vf_coef: 5.0
  gamma: 0.995
  ent_coef: 0.005
  max_kl: 0.1
