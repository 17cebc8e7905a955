"""Loading and validation of `.npz` MDP files."""

import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from hpo_cli.envs.finite.files import load_mdp
from hpo_cli.envs.finite.values import MdpEvaluator
from hpo_cli.envs.tasks import load_task
from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import MdpSettings

# A chain of three states. Action 0 stays, with reward 0; action 1 advances, with rewards 1 and then 2.
LINE = {
    "transitions": np.eye(3)[[[0, 1], [1, 2], [2, 2]]],
    "rewards": np.array([[0.0, 1], [0, 2], [0, 0]]),
    "terminal": np.array([False, False, True]),
}


def replace_entry(name, index, value):
    array = LINE[name].astype(float)
    array[index] = value
    return {name: array}


@pytest.fixture
def load_arrays(tmp_path):
    def save_and_load(overrides, save=np.savez):
        save(
            tmp_path / "mdp.npz",
            **{name: array for name, array in (LINE | overrides).items() if array is not None},
        )
        return load_mdp(tmp_path / "mdp.npz")

    return save_and_load


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {name: array.astype(np.float32) for name, array in LINE.items()},
        {name: array.astype(np.uint8) for name, array in LINE.items()},
        {name: array.astype(">f8") for name, array in LINE.items()},
        {name: np.asfortranarray(array) for name, array in LINE.items()},
        {name: array.tolist() for name, array in LINE.items()},
        {"transitions": LINE["transitions"].astype(bool)},
        replace_entry("transitions", 2, 0),
        replace_entry("transitions", 2, [1, 0, 0]),
        replace_entry("transitions", (0, 1), [-1e-17, 1 + 1e-7, 0]),
        replace_entry("rewards", 2, 100),
        {"start": np.full(3, 1 / 3, np.float32)},
        {"state_names": ["home", "road", "goal"]},
    ],
)
def test_equivalent_files_load_same_mdp(load_arrays, overrides, save):
    mdp = load_arrays(overrides, save)
    assert MdpEvaluator(mdp, 0.5).optimum.values.tolist() == [2, 2, 0]
    assert mdp.start.tolist() == [0.5, 0.5, 0]


def test_start_and_terminal_are_optional(load_arrays):
    nonterminating = load_arrays({"terminal": None} | replace_entry("rewards", 2, 1))
    assert MdpEvaluator(nonterminating, 0.5).optimum.values.tolist() == [2.5, 3, 2]
    assert nonterminating.start == pytest.approx([1 / 3] * 3)
    assert load_arrays({"start": [0, 1, 0]}).start.tolist() == [0, 1, 0]


def test_float32_rounding_does_not_change_the_discount(load_arrays):
    transitions = np.random.default_rng(0).random((100, 2, 100), np.float32)
    transitions /= transitions.sum(2, keepdims=True)
    mdp = load_arrays({"transitions": transitions, "rewards": np.ones((100, 2)), "terminal": None})
    assert MdpEvaluator(mdp, 0.9999).optimum.values == pytest.approx(10_000, rel=1e-10)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (replace_entry("transitions", (1, 0, 1), 0.9999), "State 1, action 0: the transitions sum to 0.9999"),
        (replace_entry("transitions", (1, 1), 0), "State 1, action 1: the transitions sum to 0"),
        (
            replace_entry("transitions", 2, 0) | {"terminal": None},
            "State 2, action 0: .* mark the state as terminal",
        ),
        (
            replace_entry("transitions", (0, 1, 2), np.nan),
            "State 0, action 1: a transition has probability nan",
        ),
        (replace_entry("transitions", (0, 1), [-0.5, 1.5, 0]), "State 0, action 1: .* probability -0.5"),
        (replace_entry("rewards", (2, 1), np.nan), "State 2, action 1: the reward is nan"),
        (replace_entry("rewards", (1, 0), -np.inf), "State 1, action 0: the reward is -inf"),
        (replace_entry("rewards", (1, 0), 1e308), r"State 1, action 0: the reward is 1e\+308"),
        (replace_entry("terminal", 1, 0.5), "State 1: 'terminal' is 0.5"),
        ({"terminal": [2]}, r"'terminal' has shape \(1,\). It must be \(3,\): true or false"),
        ({"terminal": [1, 1, 1]}, "would start in a terminal state"),
        ({"start": [0, 0, 1]}, "would start in a terminal state"),
        ({"start": 0}, r"'start' has shape \(\)"),
        ({"start": [1, 1, 0]}, "start probabilities sum to 2"),
        ({"start": [1, np.nan, 0]}, "State 1: its start probability is nan"),
        ({"rewards": None}, "'rewards' is missing"),
        ({"rewards": LINE["rewards"].T}, r"'rewards' has shape \(2, 3\). It must be \(3, 2\)"),
        ({"rewards": LINE["transitions"]}, "the expected reward of each state and action"),
        ({"transitions": LINE["transitions"].transpose(1, 0, 2)}, r"transpose\(1, 0, 2\)"),
        ({"transitions": np.zeros((0, 2, 0))}, r"must be \[S, A, S\]"),
        ({"terminal": None, "terminals": LINE["terminal"]}, "Did you mean 'terminal'"),
        ({"transitions": None, "P": LINE["transitions"]}, r"'P' is not .* transitions\[S, A, S\]"),
        ({"gamma": 0.9}, r"set agent\.gamma"),
        ({"rewards": LINE["rewards"].astype(complex)}, "has dtype complex128"),
        ({"rewards": LINE["rewards"].astype(str)}, "real numbers"),
    ],
)
def test_invalid_file_error_names_cause(load_arrays, overrides, message):
    with pytest.raises(UsageError, match=f"mdp.npz: .*{message}"):
        load_arrays(overrides)


def test_file_is_never_unpickled(load_arrays, tmp_path):
    class FileCreatingPickle:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    for name in ("rewards", "notes"):
        with pytest.raises(UsageError, match=name):
            load_arrays({name: np.array([FileCreatingPickle()])})
    assert not (tmp_path / "unpickled").exists()


def test_oversized_array_is_rejected_from_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "mdp.npz", "w") as archive, archive.open("transitions.npy", "w") as file:
        npy.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 4, 10**6)})
    with pytest.raises(UsageError, match="over the limit"):
        load_mdp(tmp_path / "mdp.npz")


def test_non_npz_file_is_rejected(tmp_path):
    np.save(tmp_path / "single.npy", LINE["transitions"])
    (tmp_path / "empty.npz").touch()
    with zipfile.ZipFile(tmp_path / "tables.zip", "w") as archive:
        archive.writestr("transitions.csv", "0,1\n1,0\n")
    for name in ("single.npy", "empty.npz", "tables.zip"):
        with pytest.raises(UsageError, match=r"Not a valid \.npz"):
            load_mdp(tmp_path / name)
    for path in (tmp_path / "absent.npz", tmp_path):
        with pytest.raises(UsageError, match="Cannot read the file"):
            load_mdp(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_corrupt_file_is_rejected_or_loaded_correctly(load_arrays, tmp_path, save):
    original = load_arrays({}, save)
    content = (tmp_path / "mdp.npz").read_bytes()
    for offset in range(0, len(content), 3):
        (tmp_path / "mdp.npz").write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x15]) + content[offset + 1 :]
        )
        try:
            mdp = load_mdp(tmp_path / "mdp.npz")
        except UsageError:
            continue
        np.testing.assert_equal(mdp.outcomes.rewards, original.outcomes.rewards)


def test_ambiguous_axis_order_is_noted_and_wrong_order_rejected(load_arrays, tmp_path):
    moves = np.eye(3)[[[0, 1, 1], [1, 2, 0], [2, 2, 2]]]
    cube = {"transitions": moves, "rewards": np.ones((3, 3))}
    load_arrays(cube)
    task = load_task(MdpSettings(name="mdp", path=str(tmp_path / "mdp.npz"), max_episode_steps=9))
    assert "read as transitions[state, action, next state]" in task.notes[0]
    emptied = moves * np.array([1, 1, 0])[:, None, None]
    for transposed, hint in [
        (moves.transpose(1, 0, 2), r"transpose\(1, 0, 2\)"),
        (emptied.transpose(1, 0, 2), r"transpose\(1, 0, 2\)"),
        (moves.transpose(0, 2, 1), r"transpose\(0, 2, 1\)"),
    ]:
        with pytest.raises(UsageError, match=hint):
            load_arrays(cube | {"transitions": transposed})


def test_arrays_over_memory_limit_are_rejected(load_arrays, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="more memory"):
        patch.setattr("hpo_cli.envs.finite.files.get_memory_limit", lambda: 100)
        load_arrays({})
    monkeypatch.setattr(npy, "read_array", lambda *_, **__: np.empty(2**60, bool))
    with pytest.raises(UsageError, match="more memory"):
        load_arrays({})
