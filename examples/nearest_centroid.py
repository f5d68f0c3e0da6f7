"""A nearest-centroid classifier on the NPU. It needs nothing but jax-npu."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_npu

CLASSES, FEATURES = 10, 64


@jax.jit
def fit(points: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean of each class."""
    members = jax.nn.one_hot(labels, CLASSES)
    return jnp.nan_to_num(members.T @ points / members.sum(axis=0)[:, None])


@jax.jit
def classify(centroids: jax.Array, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each point's class, and the centroid of that class."""
    distances = jnp.square(points[:, None] - centroids).sum(axis=-1)
    labels = jnp.argmin(distances, axis=1)
    return labels, jnp.take(centroids, labels, axis=0)


def clusters(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, 0.5, (CLASSES, FEATURES)), rng.integers(CLASSES, size=count)
    return np.float32(rng.normal(centres[labels])), np.int32(labels)


def main() -> None:
    npu = jax.devices("npu")[0]
    points, labels = jax.device_put(clusters(10_000), npu)
    centroids = fit(points[:8000], labels[:8000])
    predicted, _ = classify(centroids, points[8000:])
    print(f"accuracy {jnp.mean(predicted == labels[8000:]):.1%} on {npu.device_kind}\n")
    print(jax_npu.explain(classify, centroids, points))


if __name__ == "__main__":
    main()
