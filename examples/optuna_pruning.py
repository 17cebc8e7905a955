"""Tune HPO's learning rate on CartPole with Optuna, pruning the trials below the median.

pip install optuna
python examples/optuna_pruning.py --trials 20 --steps 50000
"""

import argparse

import optuna

from hpo_cli import train


def objective(trial: optuna.Trial, steps: int) -> float:
    learning_rate = trial.suggest_float("agent.learning_rate", 1e-5, 1e-2, log=True)

    def report_return(metrics: dict[str, float]) -> None:
        if "episode/return" in metrics:  # absent if no episode has ended since the previous call
            trial.report(metrics["episode/return"], int(metrics["step"]))
            if trial.should_prune():
                raise optuna.TrialPruned  # `train` saves the run and re-raises this

    run = train(
        "env=gym",
        "env.id=CartPole-v1",
        f"steps={steps}",
        f"agent.learning_rate={learning_rate}",
        f"name=trial{trial.number}",
        "eval.episodes=0",
        callback=report_return,
    )
    trial.set_user_attr("run_directory", str(run.folder))
    return run.summary.final_return


def tune(trials: int, steps: int) -> optuna.Study:
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=steps // 4),
    )
    study.optimize(lambda trial: objective(trial, steps), n_trials=trials)
    return study


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--steps", type=int, default=50_000)
    best = tune(**vars(parser.parse_args())).best_trial
    run_directory = best.user_attrs["run_directory"]
    print(f"Best: {best.params}, with a final return of {best.value:.1f}, in {run_directory}")
    print("This is the maximum over single-seed trials, so it is biased. Rerun it on other seeds.")
