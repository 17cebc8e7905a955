env:
  name: gym
  id: shop:Shop-v0
  kwargs:
    table: t.txt
  max_episode_steps: null
agent:
  n_envs: 1
  n_steps: 8
  batch_size: 8
  learning_rate: 0.001
  lr_schedule: constant
  vf_coef: 0.5
  ent_coef: 0.0
  ent_coef_final: null
  gamma: 0.99
  gae_lambda: 1.0
  max_grad_norm: 0.5
  optimizer: rmsprop
  optimizer_eps: 1.0e-05
  filters: null
  hidden:
  - 4
  layer_norm: false
  name: a2c
classifier: null
margin: null
weight: null
variant: null
preset: paper
backend: plain
device: auto
steps: 16
episodes: null
seed: 1
name: null
init_from: null
workers: 1
eval:
  every: null
  episodes: 0
  greedy: false
log:
  every: null
checkpoint:
  seconds: 60.0
