"""The study's tasks, methods, search grid and seeds."""

from typing import NamedTuple


class Suite(NamedTuple):
    """Tasks that share a training schedule, and on which a method uses one learning rate and margin."""

    name: str
    env_key: str
    random_returns: dict[str, float]  # by task: the mean return of uniformly random actions
    overrides: str


class StudyMethod(NamedTuple):
    name: str
    overrides: str
    baseline: str = "base"  # the method from which it differs in one component
    # The keys that limit the policy update. Each is multiplied by `TuningFactors.margin ** exponent`.
    margin_keys: tuple[tuple[str, int], ...] = (("margin.epsilon", 1),)


class TuningFactors(NamedTuple):
    """Multipliers for a method's default learning rate and margin."""

    learning_rate: float
    margin: float


SUITES = (
    Suite(
        "MinAtar",
        "env",
        {"asterix": 0.5, "breakout": 0.38, "space_invaders": 4.2},
        "steps=1.5e6 env.actions=minimal agent.n_envs=64 agent.n_steps=16 agent.n_epochs=2 agent.hidden=[128]"
        " agent.vf_coef=0.2 agent.gamma=0.997 agent.gae_lambda=0.55 agent.ent_coef=0.04",
    ),
    Suite(
        "Gymnasium",
        "env.id",
        {"Acrobot-v1": -490.0, "MountainCar-v0": -200.0, "LunarLander-v3": -180.0},
        "steps=3e5 agent.n_envs=16 agent.n_steps=64 agent.n_epochs=4 agent.hidden=[64,64]"
        " agent.vf_coef=0.5 agent.gamma=0.99 agent.gae_lambda=0.95 agent.ent_coef=0.01",
    ),
)
SHARED_OVERRIDES = (
    "agent.batch_size=256 agent.learning_rate=3e-3 agent.ent_coef_final=0 agent.layer_norm=true"
    " eval.episodes=0"
)
HPO_OVERRIDES = "agent.labels=gae agent.critic=auto agent.scale_advantages=true"
_CONSTANT_MARGIN = "margin=constant margin.epsilon=0.2"

BASE = StudyMethod("base", _CONSTANT_MARGIN)
PPO = StudyMethod(
    "PPO",
    "agent=ppo agent.clip_range=0.2 agent.clip_schedule=constant",
    margin_keys=(("agent.clip_range", 1),),
)
METHODS = (
    BASE,
    *(
        StudyMethod(f"classifier {name}", f"{_CONSTANT_MARGIN} classifier={name}")
        for name in ("log", "root", "sub", "square")
    ),
    StudyMethod("unit weights", f"{_CONSTANT_MARGIN} weight=unit"),
    # The next two need a Q head, so they are compared with a base that has one.
    StudyMethod("Q critic", f"{_CONSTANT_MARGIN} agent.critic=q"),
    StudyMethod("adaptive margin", "margin=adaptive margin.alpha=0.4", "Q critic", (("margin.alpha", 1),)),
    StudyMethod("labels from Q", f"{_CONSTANT_MARGIN} agent.labels=q", "Q critic"),
    # The remaining losses are covered by the named objectives below.
    *(
        StudyMethod(f"loss {name}", f"{_CONSTANT_MARGIN} loss={name}")
        for name in ("squared_hinge", "logistic", "leaky_hinge")
    ),
    *(StudyMethod(name, f"objective={name}") for name in ("dual_clip", "rollback", "spo", "cispo")),
    StudyMethod(
        "clip_higher",
        "objective=clip_higher",
        margin_keys=(("margin.epsilon", 1), ("margin.epsilon_positive", 1)),
    ),
    StudyMethod("sapo", "objective=sapo", margin_keys=(("loss.tau", -1), ("loss.tau_positive", -1))),
    StudyMethod("trgppo", "objective=trgppo margin.delta=0.02", margin_keys=(("margin.delta", 2),)),
    PPO,
)

SEARCH_GRID = (
    TuningFactors(1, 1),
    TuningFactors(1 / 3, 1),
    TuningFactors(3, 1),
    TuningFactors(1, 1 / 2),
    TuningFactors(1, 2),
)
SEARCH_SEED = 100
SEEDS = range(5)
NEGLIGIBLE_DIFFERENCE = 0.1  # as a fraction of the average method's gain over a random policy
