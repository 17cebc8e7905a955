env:
  name: breakout
  actions: full
  sticky: 0.1
  ramping: true
  max_episode_steps: 20000
agent:
  n_envs: 2
  n_steps: 16
  batch_size: 32
  learning_rate: 0.01
  lr_schedule: linear
  vf_coef: 0.8
  ent_coef: 0.0
  ent_coef_final: null
  gamma: 0.99
  gae_lambda: 0.95
  max_grad_norm: 0.5
  optimizer: adam
  optimizer_eps: 1.0e-05
  filters: 16
  hidden:
  - 1
  layer_norm: false
  name: hpo
  n_epochs: 10
  dueling: false
  labels: q
  trace: v
classifier:
  name: ratio
margin:
  name: adaptive
  alpha: 0.5
weight:
  name: advantage
variant: wae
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
