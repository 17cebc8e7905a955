# @package _global_
# PPO and HPO on one network and schedule, so that runs differ only in their objective. See docs/guides/objective.md.
objective: ppo_clip  # a constant margin of 0.2, which is agent.clip_range
if_preset:
  paper:  # preset=tuned already gives both agents one schedule
    agent:
      # The keys on which the two agents' defaults differ. All others follow the environment.
      n_steps: 64
      batch_size: 256
      n_epochs: 4
      vf_coef: 0.5
agent:
  # HPO uses PPO's value head and advantages.
  critic: auto
  labels: gae
  scale_advantages: false
  # PPO does not center its advantages, like HPO, and keeps its clip range.
  normalize_advantage: false
  clip_range: 0.2
  clip_schedule: constant
