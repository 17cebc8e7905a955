# The defaults of `hpo train`. The files in overlay/ adapt them to the environment and the preset,
# and your overrides take precedence over both. `hpo train --cfg job` shows the result.
defaults:
  - env: breakout
  - agent: hpo
  - network: standard
  - classifier: ratio
  - margin: adaptive
  - weight: advantage
  - loss: hinge
  - _self_

variant: null  # wae, ae, wce or ce: shorthand for a margin and a weight
objective: null  # a file of objective/, which selects and sets the classifier, margin, weight and loss
preset: paper  # or tuned, for hpo and ppo on MinAtar
backend: auto  # compiled or plain; auto selects compiled where it is supported
device: auto  # cpu or cuda; auto selects a GPU, if there is one, for a large network
cores: null  # of one run on Gymnasium; null is up to 4 on MuJoCo and Atari, or else 1
steps: 5_000_000  # the budget, in environment steps
episodes: null  # a budget in episodes instead
stop_at: null  # a mean return at which the run counts as finished
seed: 0
name: null  # a label for the run or sweep, in its directory name and in reports
init_from: null  # a run directory whose weights initialize this run

eval:
  every: null  # steps (or episodes) between evaluations; null is about ten in a run
  episodes: 20  # per evaluation; 0 turns evaluation off
  greedy: false  # take the argmax action instead of sampling
log:
  every: null  # steps (or episodes) between logged points; null scales with the budget
checkpoint:
  seconds: 60  # between checkpoints
  on_mismatch: stop  # or restart: begin new episodes if a resume cannot restore the environment exactly

# For sweeps.
workers: null  # concurrent runs; null is the number of usable cores, or as many runs as fit in memory
trials: null  # a random search: sample this many settings instead of running the full grid
search_seed: 0  # the random search's seed
