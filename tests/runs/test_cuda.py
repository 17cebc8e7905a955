"""`device=cuda` against the CPU. `make test-cuda` runs these."""

import pytest
import torch
from toy_envs import echo

from hpo_cli.factory.context import RunContext
from hpo_cli.runs.summary import read_summary

pytestmark = pytest.mark.skipif("not config.getoption('cuda')", reason="needs a GPU and --cuda")

ON_POLICY = ("agent.n_envs=8", "agent.n_steps=64", "agent.batch_size=512", "steps=5120")
RAINBOW = ("agent=rainbow", "agent.warmup_steps=100", "agent.target_every=100", "steps=800")
RAINBOW_COMPONENTS = ("double", "dueling", "noisy", "multi_step", "distributional", "prioritized")
CARTPOLE = ("env=gym", "env.id=CartPole-v1")
RUNS = {
    "hpo": ("env=breakout", "classifier=log", "variant=wae", *ON_POLICY),
    "hpo tuned": ("env=asterix", "preset=tuned", *ON_POLICY),
    "hpo on the gridworld": ("env=gridworld", *ON_POLICY),
    "ppo": ("env=seaquest", "agent=ppo", *ON_POLICY),
    "ppo on cartpole": (*CARTPOLE, "agent=ppo", *ON_POLICY),
    "a2c": ("env=freeway", "agent=a2c", *ON_POLICY),
    "masked": (*echo(mask="info"), *ON_POLICY),
    "gaussian on pixels": (*echo("screen", "box"), *ON_POLICY),
    "multi on mixed": (*echo("mixed", "multi", "dict"), *ON_POLICY),
    "rainbow, masked": (*echo(mask="info"), *RAINBOW),
    "rainbow": ("env=breakout", *RAINBOW),
    "rainbow on cartpole": (*CARTPOLE, *RAINBOW),
    "dqn": ("env=breakout", *RAINBOW, *(f"agent.{component}=false" for component in RAINBOW_COMPONENTS)),
}


def flatten_weights(agent):
    return torch.cat(
        [layer.flatten() for layer in agent.state_dict()["model"].values() if layer.dtype == torch.float32]
    )


@pytest.mark.parametrize("name", RUNS)
def test_first_updates_match_cpu(name, settings_for, tmp_path):
    weight_changes = {}
    for device in ("cpu", "cuda"):
        settings = settings_for(*RUNS[name], "backend=plain", f"device={device}")
        agent = RunContext(settings, tmp_path).create_agent()
        initial_weights = flatten_weights(agent)
        for _ in range(2):
            agent.run_iteration(0.0)
        weight_changes[device] = flatten_weights(agent) - initial_weights
    assert (weight_changes["cuda"] - weight_changes["cpu"]).norm() < 1e-3 * weight_changes["cpu"].norm()


@pytest.mark.parametrize("name", RUNS)
def test_resumed_run_equals_uninterrupted_run(name, tmp_path, train, interrupt_after, assert_same_run):
    overrides = (*RUNS[name], "device=cuda", "eval.episodes=1", "env.max_episode_steps=100")
    reference = train(tmp_path / "reference", *overrides)
    assert reference.status == "finished", reference.error
    with interrupt_after(3):
        assert train(tmp_path / "resumed", *overrides).status == "interrupted"
    train(tmp_path / "resumed", *overrides)
    assert_same_run(tmp_path / "resumed", tmp_path / "reference")


@pytest.mark.parametrize("name", ["hpo", "rainbow"])
@pytest.mark.parametrize(("first_device", "second_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_run_resumes_on_other_device(
    name, first_device, second_device, tmp_path, train, interrupt_after, hpo
):
    run_directory = tmp_path / "run"
    with interrupt_after(3):
        train(run_directory, *RUNS[name], "backend=plain", f"device={first_device}", "eval.episodes=0")
    config = run_directory / "config.yaml"
    config.write_text(config.read_text().replace(f"device: {first_device}", f"device: {second_device}"))
    assert hpo("resume", run_directory).code == 0
    assert read_summary(run_directory).status == "finished"
    assert hpo("eval", run_directory, "--episodes", 2).code == 0


@pytest.mark.parametrize(("hidden", "device"), [("[64,64]", "cpu"), ("[1024,1024]", "cuda")])
def test_auto_selects_gpu_for_large_network(hidden, device, tmp_path, train):
    summary = train(tmp_path / "run", *CARTPOLE, f"agent.hidden={hidden}", "steps=2048", "eval.episodes=1")
    assert (summary.status, summary.device) == ("finished", device)


def create_pooling_network(space):
    """Adaptive pooling to more than one cell has no deterministic backward pass on a GPU."""
    layers = torch.nn.Conv2d(space.shape[0], 4, 3), torch.nn.AdaptiveAvgPool2d(3), torch.nn.Flatten()
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("agent_overrides", [ON_POLICY, RAINBOW], ids=["hpo", "rainbow"])
def test_nondeterministic_network_trains_with_note(agent_overrides, tmp_path, train):
    network = ("network=custom", f"network.fn={__name__}.create_pooling_network")
    summary = train(
        tmp_path / "run", "env=breakout", *network, *agent_overrides, "device=cuda", "eval.episodes=0"
    )
    assert summary.status == "finished", summary.error
    assert any("will not repeat" in note and "adaptive_avg_pool2d" in note for note in summary.notes)
    assert not torch.are_deterministic_algorithms_enabled()
