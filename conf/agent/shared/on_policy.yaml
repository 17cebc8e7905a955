# The defaults that hpo.yaml, ppo.yaml and a2c.yaml include. Each of those may override them.
n_envs: 8  # number of sub-environments
learning_rate: 2.5e-4
lr_schedule: linear  # decays to 0 over the budget; or constant
ent_coef: 0.0  # weight of the entropy bonus
ent_coef_final: null  # null keeps ent_coef constant; a number is the end of a linear schedule
barrier_coef: 0.0  # weight of a log barrier, which keeps each action's probability above 0; decays to 0
noise_steps: 1.0  # mean number of steps between resamplings of the action noise; decays to 1
sharpening: 1.0  # the logits are scaled up by this factor over the last tenth of the budget
gamma: 0.99
gae_lambda: 0.95
max_grad_norm: 0.5
optimizer: adam  # or rmsprop, in TensorFlow's form
optimizer_eps: 1.0e-5
weight_decay: 0.0  # of the hidden linear layers' weights, decoupled as in AdamW
normalize_observations: false  # standardize vectors by their running mean and standard deviation
normalize_rewards: false  # divide rewards by the running standard deviation of the discounted return
filters: 16  # of the first convolution, for image observations
hidden: [128]  # widths of the layers before the heads
layer_norm: false  # normalize before the last ReLU
