env:
  name: breakout
  actions: full
  sticky: 0.1
  ramping: true
  max_episode_steps: 20000
agent:
  name: hpo
  n_envs: 2
  gamma: 0.99
  batch_size: 32
  filters: 16
  hidden:
  - 1
  normalize_observations: false
  normalize_rewards: false
  n_steps: 16
  learning_rate: 0.01
  lr_schedule: linear
  vf_coef: 0.8
  ent_coef: 0.0
  ent_coef_final: null
  gae_lambda: 0.95
  max_grad_norm: 0.5
  optimizer: adam
  optimizer_eps: 1.0e-05
  layer_norm: false
  barrier_coef: 0.0
  weight_decay: 0.0
  noise_steps: 1.0
  sharpening: 1.0
  n_epochs: 10
  dueling: false
  labels: q
  trace: v
  critic: q
  scale_advantages: false
  max_kl: null
network:
  name: standard
classifier:
  name: ratio
margin:
  name: adaptive
  schedule: constant
  alpha: 0.5
weight:
  name: advantage
loss:
  name: hinge
variant: wae
objective: null
preset: paper
backend: auto
device: auto
cores: null
steps: 320
episodes: null
stop_at: null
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
