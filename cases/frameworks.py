"""Models of Flax and Equinox, and the states of optax and BlackJAX, as arguments.

Their weights and keys arrive at run time. The frameworks are slow to import, so each is imported only when one of its
cases runs.
"""

from importlib.util import find_spec

import jax
import jax.numpy as jnp
import pytest

from harness import case, f32, lazy

BATCH, TARGETS = f32["4,6"], f32["4,2"]


def needs(*packages):
    missing = [name for name in packages if not find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}: the extra [frameworks]")


def key():
    return jax.random.key(0)


def squared_error(predicted, targets):
    return jnp.mean((predicted - targets) ** 2)


def nnx_model():
    from flax import nnx

    rngs = nnx.Rngs(0)
    return nnx.Sequential(
        nnx.Linear(6, 8, rngs=rngs),
        nnx.BatchNorm(8, rngs=rngs),
        nnx.Dropout(0.25, rngs=rngs),
        jnp.tanh,
        nnx.Linear(8, 2, rngs=rngs),
    )


def nnx_model_and_optimizer():
    import optax
    from flax import nnx

    model = nnx_model()
    return model, nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)


@case(lazy(nnx_model), BATCH, marks=needs("flax"))
def nnx_forward(model, x):
    """The dropout's counter and the batch statistics change, and are checked beside the result."""
    return model(x)


@case(lazy(nnx_model_and_optimizer), BATCH, TARGETS, marks=needs("flax", "optax"))
def nnx_training_step(trained, x, targets):
    from flax import nnx

    model, optimizer = trained
    loss, gradients = nnx.value_and_grad(lambda model: squared_error(model(x), targets))(model)
    optimizer.update(model, gradients)
    return loss


def linen_model():
    from flax import linen

    return linen.Sequential([linen.Dense(8), linen.Dropout(0.25, deterministic=False), jnp.tanh, linen.Dense(2)])


def linen_variables():
    return jax.jit(linen_model().init)(key(), jnp.zeros((1, 6)))


def linen_train_state():
    import optax
    from flax.training.train_state import TrainState

    return TrainState.create(apply_fn=linen_model().apply, params=linen_variables(), tx=optax.adam(0.01))


@case(lazy(linen_model), lazy(linen_variables), lazy(key), BATCH, marks=needs("flax"))
def linen_forward(model, variables, key, x):
    return model.apply(variables, x, rngs={"dropout": key})


@case(lazy(linen_train_state), lazy(key), BATCH, TARGETS, marks=needs("flax", "optax"))
def linen_training_step(state, key, x, targets):
    def loss(variables):
        return squared_error(state.apply_fn(variables, x, rngs={"dropout": key}), targets)

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def equinox_model():
    from equinox import nn

    first, second = jax.random.split(key())
    return nn.Sequential(
        [nn.Linear(6, 8, key=first), nn.Dropout(0.25), nn.Lambda(jnp.tanh), nn.Linear(8, 2, key=second)]
    )


def equinox_optimizer_and_state():
    import equinox
    import optax

    optimizer = optax.sgd(0.1, momentum=0.9)
    return optimizer, optimizer.init(equinox.filter(equinox_model(), equinox.is_array))


@case(lazy(equinox_model), lazy(key), BATCH, marks=needs("equinox"))
def equinox_forward(model, key, x):
    return jax.vmap(lambda row, key: model(row, key=key))(x, jax.random.split(key, len(x)))


@case(
    lazy(equinox_model), lazy(equinox_optimizer_and_state), lazy(key), BATCH, TARGETS, marks=needs("equinox", "optax")
)
def equinox_training_step(model, training, key, x, targets):
    import equinox

    optimizer, state = training
    gradients = equinox.filter_grad(lambda model: squared_error(equinox_forward(model, key, x), targets))(model)
    updates, state = optimizer.update(gradients, state)
    return equinox.apply_updates(model, updates), state


@case(lazy(key), f32["20"], devices="cpu", marks=needs("blackjax"))
def nuts_step(key, samples):
    import blackjax

    def log_density(position):
        return jax.scipy.stats.norm.logpdf(samples, position["mean"], position["scale"]).sum()

    sampler = blackjax.nuts(log_density, 0.05, jnp.ones(2))
    return sampler.step(key, sampler.init({"mean": samples[0], "scale": 1 + abs(samples[1])}))
