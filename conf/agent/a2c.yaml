# Advantage actor-critic (Mnih et al. 2016), synchronous
defaults: [shared/on_policy@_here_, _self_]
name: a2c
n_envs: 16
n_steps: 5  # steps of each sub-environment in a rollout
batch_size: null  # null is the whole rollout
learning_rate: 7.0e-4
lr_schedule: constant
vf_coef: 0.5  # weight of the value head's squared error
gae_lambda: 1.0
optimizer: rmsprop
