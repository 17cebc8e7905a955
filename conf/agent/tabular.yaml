# Algorithms 1 and 2 on a table of probabilities. Needs a finite MDP.
name: tabular
gamma: 0.99
advantages: exact # exact: from the model, and a step is one policy iteration; sampled: from trajectories
flip: 0.0 # the probability that a label is flipped, sampled for each pair in each iteration
n_envs: 16 # sampled: number of sub-environments
n_steps: 1024 # sampled: steps of each sub-environment per iteration
zeta: 0.5 # a state is solved once each of its actions has moved by this fraction of the margin
step_size: 0.5 # mirror descent's k-th step is step_size / sqrt(k)
solver_steps: 50 # the maximum number of mirror descent steps per iteration
tolerance: 1.0e-9 # exact: stop at a value gap of this fraction of the largest optimal value
