"""RGB rendering of MinAtar observations."""

import numpy as np

CELL_PIXELS = 32
BACKGROUND = 0x14182B
WHITE, BLUE, TEAL, GOLD, RED, VIOLET = 0xF4F4F8, 0x4CC9F0, 0x2EC4A0, 0xFFC93C, 0xF2545B, 0xB084F5
DIM_BLUE, DIM_GRAY = 0x27667F, 0x39405E

# The color of each rendered channel. Where channels overlap, the first one listed takes precedence.
PALETTES = {
    "asterix": {0: BLUE, 1: RED, 3: GOLD, 2: DIM_GRAY},
    "breakout": {1: WHITE, 0: BLUE, 3: RED, 2: DIM_GRAY},
    "freeway": {0: GOLD, 1: BLUE, 2: 0xA83E4C, 3: 0x87436B, 4: 0x634780, 5: 0x44467A, 6: DIM_GRAY},
    "seaquest": {
        0: BLUE,
        2: WHITE,
        4: RED,
        5: TEAL,
        6: VIOLET,
        9: GOLD,
        8: GOLD,
        1: DIM_BLUE,
        7: WHITE,
        3: DIM_GRAY,
    },
    "space_invaders": {0: BLUE, 4: WHITE, 5: RED, 2: TEAL, 3: VIOLET},
}


def render_frame(game: str, observation: np.ndarray) -> np.ndarray:
    """Render `bool[10, 10, channel]` as `uint8[height, width, 3]`, with a rounded tile per cell."""
    palette = PALETTES[game]
    cells = np.select([observation[..., channel] for channel in palette], list(palette.values()), BACKGROUND)
    center_distance = np.linspace(-1, 1, CELL_PIXELS) ** 8
    tile = center_distance[:, None] + center_distance < 0.55
    pixels = np.where(np.tile(tile, cells.shape), np.kron(cells, np.ones(tile.shape, int)), BACKGROUND)
    return (pixels[..., None] >> np.array([16, 8, 0])).astype(np.uint8)
