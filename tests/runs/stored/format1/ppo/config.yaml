env:
  name: gym
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
agent:
  n_envs: 2
  n_steps: 16
  batch_size: 32
  learning_rate: 0.01
  lr_schedule: linear
  vf_coef: 0.5
  ent_coef: 0.0
  ent_coef_final: null
  gamma: 0.99
  gae_lambda: 0.95
  max_grad_norm: 0.5
  optimizer: adam
  optimizer_eps: 1.0e-05
  filters: null
  hidden:
  - 4
  layer_norm: false
  name: ppo
  n_epochs: 4
  clip_range: 0.1
  clip_schedule: linear
  normalize_advantage: true
classifier: null
margin: null
weight: null
variant: null
preset: paper
backend: auto
device: auto
steps: 320
episodes: null
seed: 0
name: null
init_from: null
workers: null
eval:
  every: null
  episodes: 2
  greedy: false
log:
  every: null
checkpoint:
  seconds: 60.0
