# Any Gymnasium environment: env.id=CartPole-v1, or env.id=module:Name-v0
name: gym
id: CartPole-v1
kwargs: {}  # for gymnasium.make, as in env.kwargs.map_name=8x8
max_episode_steps: null  # a longer episode is truncated; null keeps the environment's own limit
masks: true  # apply the environment's action masks, if it has any
wrappers: []  # innermost first, as in [FlattenObservation,mine.Shaped,{ClipReward:{max_reward:1}}]
frame_stack: null  # number of stacked observations; null is 1, or 4 on Atari
observation_type: auto  # auto, vector or image: how an array with several axes is read
untracked: []  # arguments that name outputs, as in [log_dir]: their files are not part of the task's identity
