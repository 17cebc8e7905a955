# A finite MDP of your own: env.path=FILE.npz
name: mdp
path: ???  # transitions[S, A, S], rewards[S, A] and, optionally, start[S] and terminal[S]
max_episode_steps: 512  # a longer episode is truncated
