env:
  name: gridworld
  size: 2
  max_episode_steps: 512
agent:
  name: tabular
  gamma: 0.99
  advantages: exact
  flip: 0.0
  n_envs: 16
  n_steps: 1024
  zeta: 0.5
  step_size: 0.5
  solver_steps: 50
  tolerance: 1.0e-09
classifier:
  name: ratio
margin:
  name: adaptive
  alpha: 0.5
weight:
  name: advantage
variant: wae
preset: paper
backend: plain
device: auto
steps: 500
episodes: null
seed: 0
name: null
init_from: null
workers: null
eval:
  every: null
  episodes: 0
  greedy: false
log:
  every: null
checkpoint:
  seconds: 60.0
