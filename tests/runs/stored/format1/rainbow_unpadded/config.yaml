env:
  name: breakout
  actions: minimal
  sticky: 0.1
  ramping: true
  max_episode_steps: 20000
agent:
  name: rainbow
  double: true
  dueling: true
  noisy: false
  multi_step: true
  distributional: false
  prioritized: true
  n_envs: 1
  update_every: 4
  batch_size: 4
  replay_size: 64
  warmup_steps: 40
  target_every: 1000
  learning_rate: 0.0001
  optimizer_eps: 0.0003125
  gamma: 0.99
  filters: 16
  hidden: []
  epsilon: 0.01
  epsilon_decay_steps: 250000
  noise_scale: 0.1
  horizon: 3
  atoms: 51
  v_min: -100.0
  v_max: 100.0
  priority_exponent: 0.5
  importance_exponent: 0.5
classifier: null
margin: null
weight: null
variant: null
preset: paper
backend: auto
device: auto
steps: 1000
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
