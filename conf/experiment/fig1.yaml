# @package _global_
# Figure 1: five classifiers and three baselines on MinAtar. Jobs start in this order, so Rainbow, the slowest, is last.
steps: 5_000_000
eval:
  episodes: 0
hydra:
  sweeper:
    params:
      agent: ppo,hpo,a2c,rainbow
      env: breakout,asterix,freeway
      classifier: ratio,log,root,sub,square
      seed: range(5)
