"""Training speed, as `summary.json` reports it: the loop with its logging, without start-up."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import torch

from benchmarks.harness import GAMES, BenchmarkRunner, print_speed_table, print_table
from hpo_cli.config.plan import resolve_settings

# About two seconds of each bare environment.
GYM_STEPS = {
    "CartPole-v1": 250_000,
    "Acrobot-v1": 50_000,
    "LunarLander-v3": 60_000,
    "Pendulum-v1": 120_000,
    "Hopper-v5": 20_000,
}
PONG = "ALE/Pong-v5"
# Numba would otherwise keep the host's features under the other name, and PyTorch its own AVX-512 code.
WITHOUT_AVX512 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "ATEN_CPU_CAPABILITY": "avx2"}


def _measure_games(
    runner: BenchmarkRunner, programs: dict[str, Callable[[str], float]], repeats: int = 3
) -> dict:
    return {
        game: runner.measure_medians(programs, game, repeats=repeats) for game in runner.select_cases(GAMES)
    }


def _measure_sb3(
    runner: BenchmarkRunner, schedule: str, steps: int, env: str, *extra_arguments: object
) -> float:
    return runner.measure_peer(
        "sb3",
        "--env",
        env,
        "--schedule",
        schedule,
        "--steps",
        runner.limit_size(steps, 500),
        *extra_arguments,
    )


def benchmark_hpo(runner: BenchmarkRunner) -> None:
    """Compare HPO with compiled JAX and Stable-Baselines3, on all five games."""
    programs = {
        "HPO": lambda game: runner.measure_hpo(150_000, f"env={game}"),
        "SB3": partial(_measure_sb3, runner, "hpo", 4096),
    }
    if runner.jax_python:
        programs["JAX"] = lambda game: runner.measure_peer(
            "jax_ppo", "--game", game, "--steps", runner.limit_size(16_384)
        )
    ratios = [("HPO", peer) for peer in programs if peer != "HPO"]
    print_speed_table("The HPO schedule, medians of three", _measure_games(runner, programs), ratios)


def benchmark_baselines(runner: BenchmarkRunner) -> None:
    """Compare PPO and A2C with Stable-Baselines3."""
    for agent, title, repeats in (("ppo", "PPO, medians of three", 3), ("a2c", "A2C", 1)):
        programs = {
            "hpo": lambda game, agent=agent: runner.measure_hpo(250_000, f"env={game}", f"agent={agent}"),
            "SB3": partial(_measure_sb3, runner, agent, 8192),
        }
        print_speed_table(title, _measure_games(runner, programs, repeats), [("hpo", "SB3")])


def benchmark_gymnasium(runner: BenchmarkRunner) -> None:
    """Compare the defaults with the bare environment, Stable-Baselines3 and SBX, on one schedule."""
    programs = {
        "HPO": lambda env: runner.measure_hpo(GYM_STEPS[env], "env=gym", f"env.id={env}"),
        "bare": lambda env: runner.measure_peer("gymnasium_ppo", env, runner.limit_size(GYM_STEPS[env])),
        "SB3": partial(_measure_gym_peer, runner, "stable_baselines3", 10_000),
    }
    if runner.jax_python:
        programs["SBX"] = partial(_measure_gym_peer, runner, "sbx", 10_000)
    speeds = {env: runner.measure_medians(programs, env) for env in runner.select_cases(GYM_STEPS)}
    print_speed_table(
        "Gymnasium, medians of three", speeds, [("HPO", peer) for peer in programs if peer != "HPO"]
    )


def _measure_gym_peer(runner: BenchmarkRunner, library: str, steps: int, env: str) -> float:
    agent = resolve_settings(["env=gym", f"env.id={env}"]).agent
    schedule = agent.n_envs, agent.n_steps, agent.batch_size, agent.n_epochs
    return runner.measure_peer(
        "gymnasium_ppo", env, runner.limit_size(steps, 1), "--library", library, "--ppo", *schedule
    )


def benchmark_cores(runner: BenchmarkRunner) -> None:
    """Compare one core with two. On Pong, also compare with Stable-Baselines3, on its network."""
    if runner.is_tiny:  # The simulators may not be installed.
        return

    def create_programs(env: str, steps: int, *overrides: str) -> dict[str, Callable[[], float]]:
        run = partial(runner.measure_hpo, steps, "env=gym", f"env.id={env}", *overrides)
        return {"one core": run, "two cores": partial(run, cores=2)}

    gain = [("two cores", "one core")]
    print_speed_table(
        "Hopper, medians of three",
        {"Hopper": runner.measure_medians(create_programs("Hopper-v5", 24_000))},
        gain,
    )
    programs = create_programs(PONG, 2048, "agent.filters=32", "agent.hidden=[512]")
    programs["SB3"] = partial(_measure_gym_peer, runner, "stable_baselines3", 1024, PONG)
    programs["one core, our default network"] = create_programs(PONG, 2048)["one core"]
    ratios = [*gain, ("one core", "SB3"), ("two cores", "SB3")]
    print_speed_table("Pong, medians of three", {"Pong": runner.measure_medians(programs)}, ratios)


def benchmark_changes(runner: BenchmarkRunner) -> None:
    """Time a second hidden layer, and custom copies of a built-in loss, margin and weight, on Breakout."""

    def compare_speeds(title: str, overrides: dict[str, str]) -> None:
        speeds = runner.measure_medians(
            {
                name: partial(runner.measure_hpo, 80_000, *arguments.split())
                for name, arguments in overrides.items()
            }
        )
        baseline = next(iter(speeds.values()))
        rows = ([name, speed, f"{speed / baseline:.0%}"] for name, speed in speeds.items())
        print_table(f"{title}, medians of three", ["", "Steps/s", "Of the first"], rows)

    compare_speeds("Hidden layers", {"default": "", "[128,128]": "agent.hidden=[128,128]"})
    constant = "margin=constant margin.epsilon=0.1"
    overrides = {
        "built-in": constant,
        "custom loss": f"{constant} loss=custom loss.fn=benchmarks.custom_objective.hinge",
        "custom margin": "margin=custom margin.fn=benchmarks.custom_objective.compute_margin",
        "custom weight": f"{constant} weight=custom weight.fn=benchmarks.custom_objective.compute_weight",
    }
    compare_speeds("A user's functions", overrides)


def benchmark_conditions(runner: BenchmarkRunner) -> None:
    """Time HPO without AVX-512, with the tuned preset, and on the denser frames of a trained policy."""

    @cache
    def train_tuned(game: str) -> dict:
        return runner.train_hpo(500_000, f"env={game}", "preset=tuned")

    cpu_variables = {} if runner.is_tiny else WITHOUT_AVX512  # This recompiles every kernel.
    programs = {
        "default": lambda game: runner.measure_hpo(80_000, f"env={game}"),
        "AVX2": lambda game: runner.measure_hpo(80_000, f"env={game}", **cpu_variables),
        "tuned": lambda game: train_tuned(game)["steps_per_s"],
        "trained": lambda game: runner.measure_hpo(
            150_000, f"env={game}", "preset=tuned", f"init_from={train_tuned(game)['run_directory']}"
        ),
    }
    ratios = [("AVX2", "default"), ("tuned", "default"), ("trained", "tuned")]
    print_speed_table("HPO in other conditions", _measure_games(runner, programs, repeats=1), ratios)


def benchmark_rainbow(runner: BenchmarkRunner) -> None:
    """Compare Rainbow's compiled and plain backends, with a minimal warm-up."""

    def measure_speed(backend: str, steps: int, game: str) -> float:
        overrides = f"env={game}", "agent=rainbow", f"backend={backend}", "agent.warmup_steps=32"
        return runner.measure_hpo(runner.limit_size(steps, 200), *overrides)

    programs = {
        "compiled": partial(measure_speed, "compiled", 6000),
        "plain": partial(measure_speed, "plain", 1000),
    }
    print_speed_table("Rainbow", _measure_games(runner, programs, repeats=1), [("compiled", "plain")])


def benchmark_members(runner: BenchmarkRunner) -> None:
    """Time all twenty combinations of classifier and variant, on Breakout."""
    members = runner.select_cases(
        product(("ratio", "log", "root", "sub", "square"), ("wae", "ae", "wce", "ce"))
    )
    speeds = {
        f"{classifier}, {variant}": runner.measure_hpo(
            50_000, f"classifier={classifier}", f"variant={variant}"
        )
        for classifier, variant in members
    }
    spread = f"{max(speeds.values()) / min(speeds.values()):.2f}x"
    print_table(
        "The twenty members", ["Objective", "Steps/s"], [*speeds.items(), ("fastest / slowest", spread)]
    )


def benchmark_sizes(runner: BenchmarkRunner) -> None:
    """Time HPO on Asterix at small, large and odd sizes, on both backends."""

    def measure_row(n_envs: int, n_steps: int, batch: int, hidden: int, steps: int) -> list:
        values = {"n_envs": n_envs, "n_steps": n_steps, "batch_size": batch, "hidden": hidden}
        overrides = ["env=asterix", *(f"agent.{key}={value}" for key, value in values.items())]
        compiled = runner.measure_hpo(steps, *overrides)
        plain = runner.measure_hpo(max(steps // 20, 2 * n_envs * n_steps), *overrides, "backend=plain")
        return [f"{n_envs} x {n_steps}", batch, hidden, compiled, plain, f"{compiled / plain:.1f}x"]

    cases = [(7, 53, 101, 100, 50_000), (1, 32, 8, 128, 6000), (8, 64, 256, 512, 25_000)]
    cases.append((256, 32, 4096, 128, 100_000))
    header = ["Rollout", "Batch", "Hidden", "Compiled", "Plain", "Ratio"]
    print_table(
        "Other sizes, in steps/s", header, (measure_row(*case) for case in runner.select_cases(cases))
    )


def benchmark_finite(runner: BenchmarkRunner) -> None:
    """Compare with Stable-Baselines3 on the gridworld, and time the tabular solver."""
    schedule = "agent.n_envs=8", "agent.n_steps=64", "agent.batch_size=256", "agent.n_epochs=10"
    hpo_speed = runner.measure_hpo(300_000, "env=gridworld", *schedule, "agent.hidden=[32,32]")
    sb3_speed = _measure_sb3(runner, "hpo", 15_000, "gridworld", "--hidden", 32, 32)
    print_table(
        "The gridworld, in steps/s",
        ["HPO", "SB3", "Ratio"],
        [[hpo_speed, sb3_speed, f"{hpo_speed / sb3_speed:.1f}x"]],
    )

    def measure_solver(size: int) -> list:
        speed = runner.measure_hpo(15, "env=gridworld", "agent=tabular", f"env.size={size}")
        return [f"{size} x {size}", f"{1000 / speed:.1f}"]

    print_table(
        "The tabular solver",
        ["Gridworld", "ms per iteration"],
        map(measure_solver, runner.select_cases((4, 25, 50, 100))),
    )


def benchmark_phases(runner: BenchmarkRunner) -> None:
    """Show the fraction of HPO's time in each phase."""
    envs = {game: [f"env={game}"] for game in ("breakout", "freeway")}
    envs["CartPole-v1"] = ["env=gym", "env.id=CartPole-v1"]
    fractions = {name: runner.train_hpo(120_000, *envs[name])["phases"] for name in runner.select_cases(envs)}
    names = list(dict.fromkeys(phase for run in fractions.values() for phase in run))
    rows = ([env, *(f"{run.get(phase, 0):.0%}" for phase in names)] for env, run in fractions.items())
    print_table("Fraction of time per phase", ["", *names], rows)


def benchmark_cuda(runner: BenchmarkRunner) -> None:
    """Compare a GPU, if there is one, with one core, around the size at which `device=auto` selects it."""
    if not torch.cuda.is_available():
        return

    def measure_row(name: str, steps: int, overrides: str) -> list:
        def measure_speed(device: str) -> float:
            return runner.measure_hpo(steps, *overrides.split(), f"device={device}")

        gpu, cpu = runner.measure_medians(
            {device: partial(measure_speed, device) for device in ("cuda", "cpu")}
        ).values()
        return [name, gpu, cpu, f"{gpu / cpu:.2f}x", runner.train_hpo(1, *overrides.split())["device"]]

    cartpole, rainbow = "env=gym env.id=CartPole-v1", "agent=rainbow agent.warmup_steps=32"
    cases = [
        ("Breakout", 4096, ""),
        ("Breakout, plain backend", 2048, "backend=plain"),
        ("Breakout, tuned", 20_480, "preset=tuned"),
        ("Breakout, 64 filters, [512,512]", 10_240, "preset=tuned agent.filters=64 agent.hidden=[512,512]"),
        ("Breakout, Rainbow", 400, rainbow),
        ("CartPole", 10_240, cartpole),
        *((f"CartPole, [{n},{n}]", 8192, f"{cartpole} agent.hidden=[{n},{n}]") for n in (256, 512, 1024)),
        ("CartPole, Rainbow", 400, f"{cartpole} {rainbow}"),
        ("Pong", 2048, f"env=gym env.id={PONG}"),
        ("Pong, Rainbow", 400, f"env=gym env.id={PONG} {rainbow} agent.replay_size=1000"),
    ]
    header = ["Steps/s", "GPU", "CPU", "GPU / CPU", "auto selects"]
    print_table(
        "A GPU, medians of three", header, (measure_row(*case) for case in runner.select_cases(cases))
    )
