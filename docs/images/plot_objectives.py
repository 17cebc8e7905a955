"""Plot the README's picture of the objectives: `python docs/images/plot_objectives.py`."""

import json
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from hpo_cli import train

# Legend label -> (override, line style).
OBJECTIVES = {
    "PPO-clip: constant margin 0.2": ("objective=ppo_clip", {"color": "black", "linewidth": 3}),
    "HPO's default: adaptive margin": ("margin=adaptive", {"color": "#0072b2"}),
    "classifier=log": ("classifier=log", {"color": "#009e73", "linestyle": "--"}),
    "objective=spo": ("objective=spo", {"color": "#d55e00", "linestyle": ":"}),
}
PANEL_TITLES = {"positive": "Good action (advantage +1)", "negative": "Bad action (advantage -1)"}


def compute_profile(override: str) -> dict[str, list[float]]:
    """Return the loss profile that a run with `override` stores: `ratio`, `positive` and `negative`."""
    with tempfile.TemporaryDirectory() as run_directory:
        run = train("env=gridworld", "agent=tabular", "steps=1", override, folder=run_directory)
        return json.loads((run.folder / "summary.json").read_text())["objective_profile"]


def plot_objectives(output_path: Path) -> None:
    """Plot each objective's loss against the probability ratio, shifted to 0 at a ratio of 1."""
    figure, panels = plt.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
    for label, (override, style) in OBJECTIVES.items():
        profile = compute_profile(override)
        for panel, sign in zip(panels, PANEL_TITLES, strict=True):
            losses = np.array(profile[sign]) - np.interp(1, profile["ratio"], profile[sign])
            panel.plot(profile["ratio"], losses, label=label, **{"linewidth": 2, **style})
    for panel, title in zip(panels, PANEL_TITLES.values(), strict=True):
        panel.axvline(1, color="0.85", zorder=0)
        panel.set(title=title, xlabel="New probability / old probability", xlim=(0.4, 1.8), ylim=(-0.6, 0.6))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Policy loss")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    plot_objectives(Path(__file__).with_name("objectives.png"))
