# The paper's gridworld: reach the top-left cell, with a noisy cost per step
name: gridworld
size: 4  # cells per side
max_episode_steps: 512  # a longer episode is truncated
