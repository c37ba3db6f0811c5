import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro.distributions import ConditionalDistribution
from torch.distributions import MultivariateNormal

from mistlib.mi import MultivariateCorrelatedNormal, MultivariateCorrelatedNormalMixture

MIXTURE = MultivariateCorrelatedNormalMixture(n_dim=1, dtype=torch.float64)


def test_the_mixture_has_its_known_entropies():
    assert MIXTURE.mutual_information("x", "y") == pytest.approx(1.3705042, abs=1e-7)
    assert MIXTURE.entropy("y") == pytest.approx(1.0621438, abs=1e-7)
    assert MIXTURE.entropy("y", given="x") == pytest.approx(-0.3083605, abs=1e-7)
    assert MIXTURE.entropy() == MIXTURE.entropy("x", "y")
    assert MultivariateCorrelatedNormalMixture().mutual_information() == pytest.approx(6.852521)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-0.9999, 0.9999), st.floats(-6, 6), st.integers(1, 20))
def test_quadrature_gives_the_closed_form_for_normals(rho, log_variance, d):
    variance = 10**log_variance
    p = MultivariateCorrelatedNormal(rho=rho, sigma=variance, n_dim=d)
    assert p.mutual_information() == pytest.approx(-d / 2 * math.log(1 - rho**2), abs=1e-8)
    assert p.entropy("x") == pytest.approx(d / 2 * math.log(2 * math.pi * math.e * variance))


def test_the_density_is_the_four_normals_on_a_grid_by_either_factorisation():
    line = torch.linspace(-3, 3, 21, dtype=torch.float64)
    x, y = line.view(1, -1, 1), line.view(-1, 1, 1)
    means = line.new_tensor([[1.65, 1.35], [-1.65, -1.35], [1.35, 1.65], [-1.35, -1.65]])
    normals = MultivariateNormal(means, 0.1 * line.new_tensor([[1, 0.95], [0.95, 1]]))
    points = torch.cat(torch.broadcast_tensors(x, y), -1)[..., None, :]
    expected = normals.log_prob(points).logsumexp(-1) - math.log(4)
    torch.testing.assert_close(MIXTURE.log_prob(x=x, y=y), expected)
    assert isinstance(MIXTURE.conditional("y"), ConditionalDistribution)
    backwards = MIXTURE.conditional("y").condition(y).log_prob(x)
    torch.testing.assert_close(backwards + MIXTURE.marginal("y").log_prob(y), expected)


def test_samples_have_the_entropy_of_the_density():
    torch.manual_seed(0)
    p = MultivariateCorrelatedNormalMixture(n_dim=3)
    surprise = -p.log_prob(**p.sample([20_000]))
    assert abs(surprise.mean() - p.entropy()) < 4 * surprise.std() / math.sqrt(20_000)
    assert p.sample([4, 2])["y"].shape == (4, 2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultivariateCorrelatedNormal(rho=1), "rho"),
        (lambda: MultivariateCorrelatedNormal(rho=0, sigma=0), "variance"),
        (lambda: MultivariateCorrelatedNormal(rho=0, n_dim=0), "n_dim"),
        (lambda: MIXTURE.marginal("z"), "'z'"),
        (lambda: MIXTURE.condition(), "either"),
        (lambda: MIXTURE.mutual_information("x", "x"), "infinite"),
        (lambda: MIXTURE.marginal("x").log_prob(torch.zeros(5)), "last axis"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
