# @package _global_
# Any agent on a finite MDP: Appendix E.3's network. Keys that an agent lacks are skipped.
steps: 500_000
agent:
  hidden: [32, 32]
  learning_rate: 1.0e-3
  lr_schedule: constant
  clip_schedule: constant
