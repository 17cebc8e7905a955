# @package _global_
# PPO on a Gymnasium environment with continuous (Box) actions: the same settings as HPO.
agent:
  n_steps: 128
  learning_rate: 2.0e-3
  vf_coef: 5.0
  gamma: 0.995
  ent_coef: 0.005
  max_kl: 0.1
