env:
  name: gym
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
  masks: true
  wrappers:
  - stored_envs.Centered
  frame_stack: null
  observation_type: auto
  untracked: []
agent:
  name: hpo
  n_envs: 2
  gamma: 0.99
  batch_size: 32
  filters: null
  hidden:
  - 4
  normalize_observations: true
  normalize_rewards: true
  n_steps: 16
  learning_rate: 0.01
  lr_schedule: linear
  vf_coef: 0.5
  ent_coef: 0.01
  ent_coef_final: 0.0
  gae_lambda: 0.95
  max_grad_norm: 0.5
  optimizer: adam
  optimizer_eps: 1.0e-05
  layer_norm: true
  barrier_coef: 0.0
  weight_decay: 0.0
  noise_steps: 1.0
  sharpening: 1.0
  n_epochs: 4
  dueling: false
  labels: gae
  trace: v
  critic: auto
  scale_advantages: true
  max_kl: null
network:
  name: standard
classifier:
  name: ratio
margin:
  name: constant
  schedule: constant
  epsilon: 0.2
  epsilon_positive: null
weight:
  name: advantage
loss:
  name: hinge
variant: wce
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
  on_mismatch: stop
