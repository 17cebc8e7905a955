# PPO with the clipped objective (Schulman et al. 2017)
defaults: [shared/on_policy@_here_, _self_]
name: ppo
n_steps: 128  # steps of each sub-environment in a rollout
batch_size: 512  # null is the whole rollout
n_epochs: 4  # passes over a rollout
clip_range: 0.1
clip_schedule: linear  # or constant
normalize_advantage: true  # in each minibatch
vf_coef: 0.5  # weight of the value head's squared error
max_kl: null  # skip the gradient step on a minibatch whose KL divergence from the old policy reaches this
