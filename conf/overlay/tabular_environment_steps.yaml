# @package _global_
# The tabular solver with agent.advantages=sampled, where steps counts environment steps.
steps: 1_000_000
episodes: null
