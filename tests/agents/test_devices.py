"""PyTorch's process-wide settings."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import hpo_cli
from hpo_cli.agents.devices import allow_nondeterministic_operations, configure_torch, use_cuda

BACKENDS = torch.backends
OPERATIONS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv


def get_precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture(autouse=True)
def restore_precision():
    yield
    BACKENDS.fp32_precision = "none"


def test_train_and_load_policy_work_after_setting_fp32_precision(tmp_path):
    BACKENDS.fp32_precision = "ieee"
    hpo_cli.train("env=gym", "env.id=CartPole-v1", "steps=1024", "eval.episodes=0", folder=tmp_path / "run")
    assert hpo_cli.load_policy(tmp_path / "run")(np.zeros(4, np.float32)) in (0, 1)
    assert BACKENDS.fp32_precision == "ieee"


@pytest.mark.parametrize("precision", ["none", "tf32", "bf16"])
def test_run_uses_full_precision_and_restores_callers(precision):
    BACKENDS.fp32_precision = precision
    expected = get_precisions()
    with configure_torch():
        use_cuda()
        assert set(get_precisions()) <= {"none", "ieee"}
    assert get_precisions() == expected


class Unpooling(nn.Module):
    """`put_` has no deterministic implementation on the CPU either."""

    def forward(self, inputs):
        return torch.zeros(4).put_(torch.tensor([0, 2]), inputs)


def test_determinism_is_relaxed_only_for_module_that_needs_it():
    with configure_torch(), warnings.catch_warnings():
        use_cuda()
        assert allow_nondeterministic_operations(nn.Linear(2, 2), torch.ones(2)) is None
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
        assert allow_nondeterministic_operations(Unpooling(), torch.ones(2)) == "put_"
        assert Unpooling()(torch.ones(2)).tolist() == [1, 0, 1, 0]
    assert not torch.are_deterministic_algorithms_enabled()
