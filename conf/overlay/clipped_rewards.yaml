# @package _global_
# Any agent on an Atari game under hpo's own preprocessing, which clips rewards to [-1, 1].
agent:
  normalize_rewards: false
