"""Time a fully compiled JAX PPO on gymnax's MinAtar with the paper's network and a Table 1 schedule.

    taskset -c 0 python benchmarks/peers/jax_ppo.py --game breakout --schedule hpo --steps 20000

Games, rollout and update are one XLA program, the design PureJaxRL and Rejax use.
Needs jax, optax and gymnax. Prints one JSON line. `steps_per_s` excludes compilation.
"""

import argparse
import json
import sys
import time
from functools import cache

import gymnax
import jax
import jax.numpy as jnp
import optax

SCHEDULES = {"hpo": (64, 256, 10, 0.8), "ppo": (128, 512, 4, 0.5)}
N_ENVS = 8


def init_network(key, channels, actions):
    shapes = {"conv": (3, 3, channels, 16), "fc": (1024, 128), "pi": (128, actions), "v": (128, 1)}
    gains = {"conv": 2**0.5, "fc": 2**0.5, "pi": 0.01, "v": 1.0}
    return {
        name: (jax.nn.initializers.orthogonal(gains[name])(k, shape), jnp.zeros(shape[-1]))
        for k, (name, shape) in zip(jax.random.split(key, 4), shapes.items(), strict=True)
    }


def forward(params, frames):
    # Patches times a matrix: on a CPU, XLA runs this faster than its own convolution.
    patches = jnp.concatenate([frames[:, y : y + 8, x : x + 8] for y in range(3) for x in range(3)], -1)
    hidden = jax.nn.relu(patches @ params["conv"][0].reshape(-1, 16) + params["conv"][1])
    hidden = jax.nn.relu(hidden.reshape(len(frames), -1) @ params["fc"][0] + params["fc"][1])
    logits = hidden @ params["pi"][0] + params["pi"][1]
    return jax.nn.log_softmax(logits), (hidden @ params["v"][0] + params["v"][1])[:, 0]


def make_training(game, schedule, steps):
    n_steps, batch_size, epochs, vf_coef = SCHEDULES[schedule]
    rollout_size = n_steps * N_ENVS
    iteration_count = steps // rollout_size
    env, env_params = gymnax.make(game.title().replace("_", "") + "-MinAtar", use_minimal_action_set=False)
    learning_rate = optax.linear_schedule(2.5e-4, 0.0, iteration_count * epochs * rollout_size // batch_size)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(learning_rate, eps=1e-5))

    def compute_loss(params, frames, action, old_logp, advantage, target):
        logp, value = forward(params, frames)
        ratio = jnp.exp(jnp.take_along_axis(logp, action[:, None], 1)[:, 0] - old_logp)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        surrogate = jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.9, 1.1) * advantage)
        return vf_coef * jnp.mean((value - target) ** 2) - surrogate.mean()

    def run_iteration(carry, key):
        params, optimizer_state, frames, state = carry
        rollout_key, shuffle_key = jax.random.split(key)

        def collect_step(carry, key):
            frames, state = carry
            keys = jax.random.split(key, N_ENVS + 1)
            logp, value = forward(params, frames)
            action = jax.random.categorical(keys[0], logp)
            step = jax.vmap(env.step, (0, 0, 0, None))
            next_frames, state, reward, *done_flags, _ = step(keys[1:], state, action, env_params)
            done = jnp.any(jnp.stack(done_flags), 0)
            return (next_frames, state), (
                frames,
                action,
                logp[jnp.arange(N_ENVS), action],
                value,
                reward,
                done,
            )

        def accumulate_gae(carry, step):
            advantage, next_value = carry
            value, reward, done = step
            advantage = reward - value + 0.99 * (1 - done) * (next_value + 0.95 * advantage)
            return (advantage, value), advantage

        def apply_gradients(carry, indices):
            params, optimizer_state = carry
            grads = jax.grad(compute_loss)(params, *(column[indices] for column in data))
            updates, optimizer_state = optimizer.update(grads, optimizer_state)
            return (optax.apply_updates(params, updates), optimizer_state), None

        (frames, state), rollout = jax.lax.scan(
            collect_step, (frames, state), jax.random.split(rollout_key, n_steps)
        )
        _, advantage = jax.lax.scan(
            accumulate_gae, (jnp.zeros(N_ENVS), forward(params, frames)[1]), rollout[3:], reverse=True
        )
        data = [
            x.reshape(rollout_size, *x.shape[2:]) for x in (*rollout[:3], advantage, advantage + rollout[3])
        ]
        order = jax.vmap(lambda k: jax.random.permutation(k, rollout_size))(
            jax.random.split(shuffle_key, epochs)
        )
        (params, optimizer_state), _ = jax.lax.scan(
            apply_gradients, (params, optimizer_state), order.reshape(-1, batch_size)
        )
        return (params, optimizer_state, frames, state), rollout[4].sum()

    def train(key):
        keys = jax.random.split(key, 3)
        frames, state = jax.vmap(env.reset, (0, None))(jax.random.split(keys[0], N_ENVS), env_params)
        params = init_network(keys[1], frames.shape[-1], env.action_space(env_params).n)
        start = (params, optimizer.init(params), frames, state)
        return jax.lax.scan(run_iteration, start, jax.random.split(keys[2], iteration_count))

    return train, iteration_count * rollout_size


@cache
def compile_training(game, schedule, steps):
    train, steps = make_training(game, schedule, steps)
    return jax.jit(train).lower(jax.random.key(0)).compile(), steps


def run_benchmark(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="breakout")
    parser.add_argument("--schedule", choices=SCHEDULES, default="hpo")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args(arguments)

    program, steps = compile_training(args.game, args.schedule, args.steps)
    key = jax.random.key(0)
    start = time.perf_counter()
    jax.block_until_ready(program(key))
    return {"peer": "jax", **vars(args), "steps_per_s": steps / (time.perf_counter() - start)}


if __name__ == "__main__":
    print(json.dumps(run_benchmark(sys.argv[1:])))
