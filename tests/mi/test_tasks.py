import numpy as np
import pytest
import torch
from scipy import stats

from mistlib.mi import KSG, MultivariateCorrelatedNormalMixture, tasks

STANDARD = tasks.beyond_normal()
ALL = STANDARD | tasks.further()


def draw(name, n, seed=0):
    sample = ALL[name].sample([n], seed=seed)
    return sample["x"].numpy(), sample["y"].numpy()


def test_there_are_forty_with_the_published_values():
    assert len(STANDARD) == 40
    published = {
        "swiss-roll": 0.4133,
        "additive-0.1": 1.7094,
        "additive-0.75": 0.3333,
        "dense-2": 0.2939,
        "dense-25": 1.2922,
        "dense-50": 1.6243,
        "spiral-cdf-25": 1.0217,
    }
    for name, value in published.items():
        assert STANDARD[name].mutual_information() == pytest.approx(value, abs=5e-5)


@pytest.mark.parametrize("name", ALL)
def test_samples_are_finite_and_repeatable(name):
    first, again = (ALL[name].sample([3, 4], seed=1) for _ in range(2))
    for key in "xy":
        assert first[key].shape[:2] == (3, 4) and first[key].isfinite().all()
        assert torch.equal(first[key], again[key])


def test_without_a_seed_samples_follow_torchs():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = (ALL["normal"].sample(5)["x"] for _ in range(2))
        torch.manual_seed(0)
        assert torch.equal(ALL["normal"].sample(5)["x"], first) and not torch.equal(first, second)


@pytest.mark.parametrize("name", ["dense-5", "pairs-25", "rotated-5", "factors-100"])
def test_normal_tasks_against_the_sample_covariance(name):
    x, y = draw(name, 20_000)
    a, b, both = (np.linalg.slogdet(np.cov(v.T))[1] for v in (x, y, np.hstack([x, y])))
    bias = x.shape[1] * y.shape[1] / (2 * len(x))
    assert (a + b - both) / 2 - bias == pytest.approx(ALL[name].mutual_information(), abs=0.05)


@pytest.mark.parametrize(("d", "nu"), [(1, 1), (2, 2), (5, 3)])
def test_student_tasks_against_scipys_density(d, nu):
    name = f"student-{d}-nu{nu}"
    x, y = draw(name, 20_000)
    a, b, both = (
        stats.multivariate_t(np.zeros(v.shape[1]), df=nu).logpdf(v)
        for v in (x, y, np.hstack([x, y]))
    )
    ratio = both - a - b
    assert ratio.mean() == pytest.approx(ALL[name].mutual_information(), abs=4 * stats.sem(ratio))


@pytest.mark.parametrize(
    "name",
    ["bimodal", "wiggly", "swiss-roll", "additive-0.1", "additive-0.75", "label-and-uniform"]
    + ["poisson-count", "noisy-channel", "shared-point-mass", "zero-inflated", "square", "sine"]
    + ["changing-spread-5", "product-10", "slope-by-category"],
)
def test_small_tasks_against_nearest_neighbours(name):
    x, y = draw(name, 8000)
    x = x[:, : 1 if name.startswith("changing") else 2]
    value = KSG(k=3).mutual_information(torch.tensor(x), torch.tensor(y))
    assert float(value) == pytest.approx(ALL[name].mutual_information(), abs=0.05)


def test_the_clusters_are_the_toy_mixture():
    toy = MultivariateCorrelatedNormalMixture(n_dim=3)
    assert ALL["clusters-3"].mutual_information() == pytest.approx(toy.mutual_information())
    x, y = draw("clusters-3", 4000)
    value = KSG().mutual_information(torch.tensor(x[:, 0]), torch.tensor(y[:, 0]))
    assert 3 * float(value) == pytest.approx(toy.mutual_information(), abs=0.15)


def test_the_parity_is_one_fair_bit():
    x, y = draw("sign-parity-10", 4000)
    assert (x[:, 0] * x[:, 1] * y[:, 0] > 0).all() and abs((y > 0).mean() - 0.5) < 0.03


def test_the_spiral_turns_by_the_mean_square():
    for plain, turned, (i, j) in zip(
        draw("pairs-5", 9), draw("spiral-5", 9), [(0, 1), (1, 2)], strict=True
    ):
        angle = (plain**2).sum(1) / 5
        assert np.allclose(turned[:, i], np.cos(angle) * plain[:, i] - np.sin(angle) * plain[:, j])
        assert np.allclose((turned**2).sum(1), (plain**2).sum(1))
