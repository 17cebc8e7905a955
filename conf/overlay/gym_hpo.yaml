# @package _global_
# HPO on a Gymnasium environment. With Table 1's longer horizon, a solved CartPole can collapse again.
steps: 200_000
agent:
  gamma: 0.98
  gae_lambda: 0.8
