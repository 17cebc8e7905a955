env:
  name: gym
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
  masks: true
  wrappers: []
  frame_stack: null
agent:
  name: rainbow
  n_envs: 1
  gamma: 0.99
  batch_size: 4
  filters: null
  hidden:
  - 4
  normalize_observations: true
  normalize_rewards: true
  double: true
  dueling: true
  noisy: true
  multi_step: true
  distributional: true
  prioritized: true
  update_every: 4
  replay_size: 64
  warmup_steps: 40
  target_every: 200
  learning_rate: 0.001
  optimizer_eps: 0.0003125
  padding: null
  epsilon: 0.01
  epsilon_decay_steps: 10000
  noise_scale: 0.1
  horizon: 3
  atoms: 3
  v_min: -10.0
  v_max: 10.0
  priority_exponent: 0.5
  importance_exponent: 0.5
network:
  name: standard
classifier: null
margin: null
weight: null
loss: null
variant: null
objective: null
preset: paper
backend: auto
device: auto
cores: null
steps: 400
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
