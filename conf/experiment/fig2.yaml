# @package _global_
# Figure 2: tabular policies with true advantages. The runs are deterministic, so one seed is enough.
eval:
  episodes: 0
hydra:
  sweeper:
    params:
      agent: tabular
      env: gridworld
      variant: wae,ae,wce,ce
      classifier: ratio,log,root,sub,square
