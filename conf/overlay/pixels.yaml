# @package _global_
# Any agent on a Gymnasium environment whose images are at least 36 pixels on both sides.
defaults:
  - override /network: strided

agent:
  hidden: [256]
  learning_rate: 1.0e-3
