"""A sum tree, to sample slots in proportion to their priorities in logarithmic time.

Node 1 is the root, node `n` is the sum of nodes `2n` and `2n + 1`, and the second half of the array holds
the priorities.
"""

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.jit.random_streams import sample_uniform


def create_tree(slot_count: int) -> np.ndarray:
    """Return a tree whose `slot_count` priorities are 0."""
    return np.zeros(2 << (slot_count - 1).bit_length())


@inline
def get_priority(tree: np.ndarray, slot: int) -> float:
    return tree[len(tree) // 2 + slot]


@subroutine
def set_priority(tree: np.ndarray, slot: int, priority: float) -> None:
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:
        priority += tree[node ^ 1]  # recomputed, so that rounding errors do not accumulate
        node //= 2
        tree[node] = priority


@subroutine
def sample_slots(tree: np.ndarray, rng_states: np.ndarray, slots: np.ndarray, masses: np.ndarray) -> None:
    """Fill `slots` by stratified sampling over the total priority. `masses` is scratch space."""
    for sample in range(len(slots)):
        slots[sample] = 1
        masses[sample] = (sample + sample_uniform(rng_states, 0)) / len(slots) * tree[1]
    # All samples descend together, so that their cache misses overlap.
    while slots[0] < len(tree) // 2:
        for sample in range(len(slots)):
            left = 2 * slots[sample]
            go_right = (masses[sample] >= tree[left]) & (tree[left + 1] > 0)
            masses[sample] -= go_right * tree[left]
            slots[sample] = left + go_right
    for sample in range(len(slots)):
        slots[sample] -= len(tree) // 2
