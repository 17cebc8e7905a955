# @package _global_
# Any agent on the gridworld: Figure 3's budget. Keys that an agent lacks are skipped.
steps: null
episodes: 40_000
agent:
  v_min: -10.0
  v_max: 10.0
