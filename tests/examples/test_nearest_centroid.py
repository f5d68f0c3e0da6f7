import numpy as np
from support import assert_same, npu, run_on

from examples import nearest_centroid


def test_matches_numpy(fusion):
    points, labels = nearest_centroid.clusters(500)
    means = np.stack([points[labels == c].mean(axis=0) for c in range(nearest_centroid.CLASSES)])
    nearest = np.linalg.norm(points[:, None] - means, axis=-1).argmin(axis=1).astype(np.int32)
    assert_same(run_on(npu(), nearest_centroid.fit, points, labels), means)
    assert_same(run_on(npu(), nearest_centroid.classify, means, points), (nearest, means[nearest]))


def test_main(capsys):
    nearest_centroid.main()
    assert capsys.readouterr().out.startswith(f"accuracy 97.9% on {npu().device_kind}")
