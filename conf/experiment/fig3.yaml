# @package _global_
# Figure 3: neural policies with estimated advantages, compared with PPO-clip.
episodes: 40_000
eval:
  episodes: 0
log:
  every: 100
hydra:
  sweeper:
    params:
      agent: ppo,hpo
      env: gridworld
      variant: wae,ae,wce,ce
      classifier: ratio,log,root,sub,square
      seed: range(10)
