"""The compiled backend against PyTorch, and PyTorch against the formulas."""

import numpy as np
import pytest
import torch

from hpo_cli.jit.decorators import kernel
from hpo_cli.kernels.minatar.patches import pack_frames
from hpo_cli.kernels.rainbow.values import make_support, select_greedy_action

SWITCHES = ["double", "dueling", "noisy", "multi_step", "distributional", "prioritized"]
CASES = {
    **{game: {"envs": game} for game in ["asterix", "breakout", "freeway", "seaquest", "space_invaders"]},
    **{f"not {switch}": {switch: False} for switch in SWITCHES},
    "dqn": dict.fromkeys(SWITCHES, False),
    "unpadded": {"padding": False},
    "odd sizes": {"minimal": True, "atoms": 7, "batch_size": 5, "n_envs": 3, "filters": 32},
    "many atoms, one sample": {"envs": "asterix", "minimal": True, "atoms": 131, "batch_size": 1},
}


def assert_close(compiled, plain):
    for name, tensor in plain.items():
        torch.testing.assert_close(
            compiled[name], tensor, rtol=0, atol=2e-5 * tensor.abs().max().item(), msg=name
        )


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_outputs_and_gradients_match_on_dense_random_frames(create_rainbow, case):
    agents = [create_rainbow(compiled=compiled, **case) for compiled in (True, False)]
    network, size, spaces = agents[1].network, agents[1].settings.batch_size, agents[1].envs.spaces
    rng = np.random.default_rng(0)
    state = agents[1].state_dict()
    online, target = (
        {k: torch.tensor(rng.normal(0, 0.05, v.shape)) for k, v in state["model"].items()} for _ in range(2)
    )
    noise = rng.normal(size=(2, network.noise_size)).astype(np.float32)
    frames = rng.random((2, size, *spaces.shape)) < 0.3
    actions = rng.integers(spaces.n_actions, size=size)
    output_gradient = torch.tensor(rng.normal(size=(size, network.atoms)), dtype=torch.float32)

    results = []
    encodings = [pack_frames(frames).view(np.uint8), np.packbits(frames.reshape(2, size, -1), axis=2)]
    for agent, (observations, next_observations) in zip(agents, encodings, strict=True):
        learner = agent.learner
        learner.online.load_state_dict(online)
        learner.target.load_state_dict(target)
        learner.set_noise(noise)
        batch = agent.replay.batch._replace(
            observations=observations, actions=actions, next_observations=next_observations
        )
        outputs, next_outputs = learner.forward(batch)
        (outputs * output_gradient).sum().backward()
        learner.apply_gradients(noise)
        # After one step, Adam's mean is a tenth of the gradient.
        results.append(
            {"outputs": outputs, "next_outputs": next_outputs, **learner.optimizer.state_dict()["means"]}
        )
    assert_close(*results)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_backends_take_same_actions_and_updates(create_rainbow, case):
    case = {
        "update_every": 12,
        "target_every": 40,
        "batch_size": 8,
        "epsilon": 0.2,
        "epsilon_decay_steps": 30,
    } | case
    agents = [create_rainbow(compiled=compiled, **case) for compiled in (True, False)]
    np.testing.assert_equal(*(agent.run_iteration(0.0) for agent in agents))
    compiled, plain = (agent.state_dict() for agent in agents)
    np.testing.assert_equal(compiled["replay"]["ring"]["actions"], plain["replay"]["ring"]["actions"])
    np.testing.assert_allclose(compiled["replay"]["priorities"], plain["replay"]["priorities"], 1e-4, 1e-6)
    assert_close(compiled["optimizer"]["means"], plain["optimizer"]["means"])
    for network in ("model", "target"):
        torch.testing.assert_close(compiled[network], plain[network], rtol=0, atol=1e-6)


def test_compiled_greedy_action_is_correct_for_any_logit_scale():
    @kernel
    def select_action(outputs, support):
        return select_greedy_action(outputs, 51, support)

    rng, support = np.random.default_rng(0), np.linspace(-100, 100, 51, dtype=np.float32)
    for spread in np.geomspace(1e-2, 1e3, 200):
        padded = rng.normal(rng.normal(0, 200), spread, (6, 64)).astype(np.float32)
        values = torch.tensor(padded[:, :51]).double().softmax(1).numpy() @ support
        assert values[select_action(padded, make_support(support))] >= values.max() - 1e-4


def test_noisy_dueling_head_on_worked_values(create_rainbow):
    network = create_rainbow(minimal=True, distributional=False, noise_scale=32, padding=False).network
    head = network.head
    assert (head.weight_sigma == 1).all() and (head.bias_sigma == 1).all()  # 32 / sqrt(1024 inputs)
    with torch.no_grad():
        network.torso.conv.bias[0] = 1  # 64 of the inputs are now 1, and the rest 0
        head.weight[:], head.bias[:] = 0, torch.tensor([1, 2, 6, 10])
    empty = torch.zeros(1, 10, 10, 4)
    assert network(empty, network.compute_layer_parameters()).flatten().tolist() == [8, 9, 13]
    noise = torch.cat([torch.full((1024,), 1 / 32), torch.tensor([1, 0, 0, -1])])
    # Each output moves by its own factor times (64 / 32 + 1), to 4, 2, 6 and 7.
    assert network(empty, network.compute_layer_parameters(noise)).flatten().tolist() == [7, 5, 9]


@pytest.mark.parametrize(("double", "expected"), [(True, 4), (False, 9)])
def test_online_network_selects_next_action_only_if_double(create_rainbow, double, expected):
    agent = create_rainbow(minimal=True, double=double, dueling=False, noisy=False, distributional=False)
    learner = agent.learner
    for network, values in [(learner.online, [0, 1, 0]), (learner.target, [9, 4, 2])]:
        network.head.weight.data.zero_()
        network.head.bias.data[:] = torch.tensor(values)
    learner.set_noise(np.zeros((2, 0), np.float32))
    assert (learner.forward(agent.replay.batch)[1] == expected).all()
