"""The engine inside a jitted loop: find the σ² at which the mean angle is 20°, by stochastic approximation."""

import jax
import jax.numpy as jnp

import hdlss_jax as hd


def angle(key, log_sigma2):
    model = hd.SpikedModel(jnp.exp(log_sigma2))
    return hd.replicate(key, model, n=10, d=1e6, components=1, dtype="float32").angles[0]


def step(log_sigma2, keys):
    angles = jax.vmap(angle, (0, None))(keys, log_sigma2)
    return log_sigma2 + 2 * (angles.mean() - jnp.radians(20.0)), None


keys = jax.random.split(jax.random.key(0), (100, 64))
log_sigma2, _ = jax.jit(lambda keys: jax.lax.scan(step, jnp.float32(0), keys))(keys)
print(f"sigma2 = {jnp.exp(log_sigma2):.2f}")
