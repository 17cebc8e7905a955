# Rainbow (Hessel et al. 2018), with the MinAtar settings of Obando-Ceron and Castro (2021).
name: rainbow

# The six components. With all of them disabled, this is DQN.
double: true  # the online network selects the next action and the target network evaluates it
dueling: true  # an action's output is value + advantage - mean advantage
noisy: true  # explore through learned noise on the weights of the linear layers
multi_step: true  # sum `horizon` rewards before bootstrapping
distributional: true  # learn the return's distribution by cross-entropy, not its mean by squared error
prioritized: true  # sample the transitions with a high loss more often

n_envs: 1  # number of sub-environments
update_every: 4  # steps of each sub-environment between updates
batch_size: 32
replay_size: 100000  # capacity, in transitions
warmup_steps: 1000  # steps before the first update
target_every: 1000  # steps between copies to the target network
learning_rate: 1.0e-4  # Adam's, constant
optimizer_eps: 3.125e-4
gamma: 0.99
normalize_observations: false  # standardize vectors by their running mean and standard deviation
normalize_rewards: false  # divide rewards by the running standard deviation of the discounted return
filters: 16  # of the first convolution, for image observations
padding: true  # zero padding, so that the convolution has an output for every cell
hidden: []  # widths of the layers before the head
epsilon: 0.01  # probability of a random action

epsilon_decay_steps: 250000  # without noisy: steps after the warm-up to decay from 1 to `epsilon`
noise_scale: 0.1  # noisy: a weight's initial standard deviation is noise_scale / sqrt(fan_in)
horizon: 3  # multi_step
atoms: 51  # distributional: number of support points, evenly spaced from v_min to v_max
v_min: -100.0
v_max: 100.0
priority_exponent: 0.5  # prioritized: a transition's priority is its loss to this power
importance_exponent: 0.5  # prioritized: its loss is weighted by its priority to minus this power
