"""The lookup of an agent's factory, and the selection of the backend."""

import pytest
import torch

from hpo_cli.envs.tasks import load_task
from hpo_cli.errors import UsageError
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.factory.agents.on_policy import PpoFactory
from hpo_cli.factory.backend import select_backend
from hpo_cli.settings.agents.base import AgentSettings
from hpo_cli.settings.agents.on_policy import PpoSettings

LARGE_NETWORK = "agent.hidden=[1024,1024]"


def test_schema_without_factory_uses_factory_of_base_class(settings_for):
    class DerivedSettings(PpoSettings):
        pass

    settings = settings_for("agent=ppo")
    derived = settings.model_copy(update={"agent": DerivedSettings(**dict(settings.agent))})
    assert type(create_agent_factory(derived, load_task(settings.env))) is PpoFactory


def test_agent_without_any_factory_raises_usage_error(settings_for):
    settings = settings_for().model_copy(update={"agent": AgentSettings(name="new", n_envs=1, gamma=0.9)})
    with pytest.raises(UsageError, match="agent=new has no factory"):
        create_agent_factory(settings, load_task(settings.env))


@pytest.mark.parametrize(
    ("overrides", "options", "expected"),
    [
        ([], {}, ("compiled", "cpu", False)),
        (["backend=plain"], {}, ("plain", "cpu", False)),
        (["agent.filters=8"], {}, ("plain", "cpu", True)),
        ([], {"kernels_match": False}, ("plain", "cpu", True)),
        ([], {"previous_backend": "plain"}, ("plain", "cpu", False)),
        ([LARGE_NETWORK], {}, ("compiled", "cpu", False)),
        ([LARGE_NETWORK], {"detect_gpu": True}, ("plain", "cuda", True)),
        ([LARGE_NETWORK], {"detect_gpu": True, "previous_backend": "compiled"}, ("compiled", "cpu", False)),
        ([LARGE_NETWORK, "backend=compiled"], {"detect_gpu": True}, ("compiled", "cpu", False)),
    ],
)
def test_select_backend_resolves_backend_device_and_note(
    settings_for, monkeypatch, overrides, options, expected
):
    settings = settings_for(*overrides)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    backend, device, note = select_backend(settings, load_task(settings.env), **options)
    assert (backend, device, note is not None) == expected
