# The rules that the five MinAtar games share.
actions: full  # all six actions, or minimal: only those that the game uses
sticky: 0.1  # probability that the previous action is repeated instead of the chosen one
ramping: true  # the difficulty increases during an episode
max_episode_steps: 20000  # a longer episode is truncated
