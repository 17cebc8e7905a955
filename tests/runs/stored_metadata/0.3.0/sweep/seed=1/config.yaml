env:
  name: gym
  id: shop:Shop-v0
  kwargs:
    table: t.txt
  max_episode_steps: null
  masks: true
  wrappers: []
  frame_stack: null
agent:
  name: a2c
  n_envs: 1
  gamma: 0.99
  batch_size: 8
  filters: null
  hidden:
  - 4
  normalize_observations: true
  normalize_rewards: true
  n_steps: 8
  learning_rate: 0.001
  lr_schedule: constant
  vf_coef: 0.5
  ent_coef: 0.0
  ent_coef_final: null
  gae_lambda: 1.0
  max_grad_norm: 0.5
  optimizer: rmsprop
  optimizer_eps: 1.0e-05
  layer_norm: false
  barrier_coef: 0.0
  weight_decay: 0.0
  noise_steps: 1.0
  sharpening: 1.0
network:
  name: standard
classifier: null
margin: null
weight: null
loss: null
variant: null
objective: null
preset: paper
backend: plain
device: auto
cores: 1
steps: 16
episodes: null
stop_at: null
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
