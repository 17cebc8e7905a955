"""Text and RGB rendering of grid MDPs."""

import numpy as np

from hpo_cli.envs.finite.mdp import Grid, Mdp

NONTERMINAL_COLOR, TERMINAL_COLOR, AGENT_COLOR = (232, 232, 226), (52, 58, 70), (230, 120, 20)
IMAGE_PIXELS = 320


def format_policy_arrows(mdp: Mdp, grid: Grid, policy: np.ndarray) -> str:
    """Format the argmax of `policy[state, action]` as a grid of arrows, with squares for terminal states."""
    cells = np.where(mdp.compute_nonterminal_mask(), np.array(list(grid.arrows))[policy.argmax(1)], "■")
    return "\n".join(" ".join(row) for row in cells.reshape(grid.rows, grid.columns))


def render_grid(mdp: Mdp, grid: Grid, state: int) -> np.ndarray:
    """Return a `uint8[height, width, 3]` image with the agent in `state`."""
    colors = np.where(mdp.compute_nonterminal_mask()[:, None], NONTERMINAL_COLOR, TERMINAL_COLOR).astype(
        np.uint8
    )
    colors[state] = AGENT_COLOR
    cell_pixels = max(2, IMAGE_PIXELS // max(grid.rows, grid.columns))
    pixels = colors.reshape(grid.rows, grid.columns, 3).repeat(cell_pixels, 0).repeat(cell_pixels, 1)
    pixels[::cell_pixels] = pixels[:, ::cell_pixels] = 255
    return pixels
