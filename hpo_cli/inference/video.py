"""Recording a saved policy as a GIF."""

import io
from contextlib import closing

from PIL import Image

from hpo_cli.runs.loading import SavedAgent
from hpo_cli.training.evaluation import spawn_evaluation_seeds


def record_gif(agent: SavedAgent, steps: int, fps: int, seed: int, greedy: bool) -> tuple[bytes, list[float]]:
    """Return a GIF with one frame for each of `steps` steps, and the returns of the completed episodes."""
    env_seed, policy_seed = spawn_evaluation_seeds(seed)
    frames, returns = [], []
    with closing(agent.make_envs(1, env_seed, render=True)) as envs:
        runner = agent.actor.create_episode_runner(envs, policy_seed, greedy)
        for _ in range(steps):
            image = Image.fromarray(envs.render())
            frames.append(image.quantize(method=Image.Quantize.FASTOCTREE))
            returns += runner.run_steps(1).returns.tolist()
    gif = io.BytesIO()
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=1000 / fps, loop=0)
    return gif.getvalue(), returns
