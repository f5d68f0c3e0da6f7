import numpy as np
import pytest

from examples import gaussian_process as example

pytestmark = pytest.mark.usefixtures("on_npu")


def test_it_predicts_as_numpy_does():
    (x, y), at = example.observations(150), np.linspace(-5, 6, 70, dtype=np.float32)
    mean, deviation = example.predict(example.Scales(1.5, 0.8, 0.3), x, y, at)

    covariance = lambda a, b: 1.5**2 * np.exp(-np.square(np.subtract.outer(a, b) / 0.8) / 2)
    weights = np.linalg.solve(covariance(x, x) + 0.3**2 * np.eye(len(x)), covariance(x, at))
    np.testing.assert_allclose(mean, y @ weights, atol=1e-3)
    np.testing.assert_allclose(
        deviation**2, 1.5**2 - (covariance(x, at) * weights).sum(0), atol=1e-3
    )


def test_it_finds_the_noise_and_plots(tmp_path, capsys):
    example.main(["--points", "150", "--plot", str(tmp_path / "plot.png")])
    printed = capsys.readouterr().out
    assert float(printed.split("noise ")[1].split()[0]) == pytest.approx(example.NOISE, rel=0.2)
    assert "weighted_correlations/pallas_call" in printed and "interpreted" not in printed
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
