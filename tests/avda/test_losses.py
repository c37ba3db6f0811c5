"""Properties of AVDA's losses. test_pyro.py compares them whole with two other routes."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import binary_cross_entropy_with_logits

from mistlib import avda
from mistlib.avda._losses import supervised_terms, unsupervised_terms

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def close(a, b):
    torch.testing.assert_close(a, torch.as_tensor(b, dtype=a.dtype), rtol=1e-10, atol=1e-10)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def arguments(seed, n, classes, latent):
    """log_px, q_z, p_z and log_pi."""
    generator = torch.Generator().manual_seed(seed)

    def randn(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    q_z, p_z = (Normal(randn(m, latent), (randn(m, latent) / 2).exp()) for m in (n, classes))
    return randn(n), q_z, p_z, randn(classes).log_softmax(0)


cases = st.builds(arguments, st.integers(0, 2**31), *[st.integers(1, 6)] * 3)


def each_label(log_px, q_z, p_z, log_pi):
    """The negative ELBO of each row under each label, shape (n, K)."""
    labels = [torch.full((len(log_px),), k) for k in range(len(log_pi))]
    return torch.stack([avda.supervised_loss(log_px, q_z, p_z, log_pi, y, 0) for y in labels], 1)


@quick
@given(cases)
def test_kl_is_torchs_and_is_zero_only_between_equals(case):
    _, q_z, p_z, _ = case
    kl = avda.gaussian_kl(q_z, p_z)
    close(kl, kl_divergence(Normal(q_z.loc[:, None], q_z.scale[:, None]), p_z).sum(-1))
    assert (kl > 0).all()
    assert (avda.gaussian_kl(p_z, p_z).diagonal() == 0).all()


@quick
@given(cases)
def test_class_posterior_is_bayes_rule(case):
    _, q_z, p_z, log_pi = case
    squares = ((q_z.loc[:, None] - p_z.loc) / p_z.scale) ** 2
    joint = log_pi.exp() * ((-squares / 2).exp() / p_z.scale).prod(-1)
    close(avda.class_posterior(q_z.loc, p_z, log_pi).exp(), joint / joint.sum(1, keepdim=True))


@quick
@given(cases)
def test_the_unlabelled_loss_is_the_mean_labelled_one_less_an_entropy(case):
    log_q = avda.class_posterior(case[1].loc, *case[2:])
    close(avda.unsupervised_loss(*case), (log_q.exp() * (each_label(*case) + log_q)).sum(1))


@quick
@given(cases)
def test_q_at_the_mean_is_the_best_q_when_classes_share_their_variances(case):
    log_px, q_z, p_z, log_pi = case
    assert (avda.unsupervised_loss(*case) >= -(-each_label(*case)).logsumexp(1) - 1e-10).all()
    case = log_px, q_z, Normal(p_z.loc, p_z.scale[0]), log_pi
    close(avda.unsupervised_loss(*case), -(-each_label(*case)).logsumexp(1))


@quick
@given(cases)
def test_units_of_z_and_the_order_of_classes_and_rows_do_not_matter(case):
    log_px, q_z, p_z, log_pi = case
    y, last = torch.arange(len(log_px)) % len(log_pi), len(log_pi) - 1
    moved = [Normal(5 - 3 * d.loc.flip(0), 3 * d.scale.flip(0)) for d in (q_z, p_z)]
    other = log_px.flip(0), *moved, log_pi.flip(0)
    close(avda.unsupervised_loss(*other).flip(0), avda.unsupervised_loss(*case))
    close(avda.supervised_loss(*other, last - y.flip(0)).flip(0), avda.supervised_loss(*case, y))


@quick
@given(st.integers(0, 2**31))
def test_both_losses_bound_the_exact_likelihood(seed):
    """With x = z + noise of variance 1, p(x|y) and p(z|x, y) are known."""
    x, q_z, p_z, log_pi = arguments(seed, 5, 3, 1)
    x, y = x[:, None], torch.arange(5) % 3

    def expected_log_px(q_z):
        return (Normal(q_z.loc, 1.0).log_prob(x) - q_z.variance / 2)[:, 0]

    log_joint = Normal(p_z.loc[:, 0], (p_z.variance[:, 0] + 1).sqrt()).log_prob(x) + log_pi
    variance = 1 / (1 + 1 / p_z.variance[y])
    exact = Normal(variance * (x + p_z.loc[y] / p_z.variance[y]), variance.sqrt())
    for q in (q_z, exact):
        loss = avda.supervised_loss(expected_log_px(q), q, p_z, log_pi, y, alpha=0)
        close(loss + log_joint[range(5), y], kl_divergence(q, exact)[:, 0])
        loss = avda.unsupervised_loss(expected_log_px(q), q, p_z, log_pi)
        assert (loss >= -log_joint.logsumexp(1)).all()


def test_each_logged_term_is_what_its_name_says():
    q_z, p_z = Normal(tensor([[0.0]]), 1.0), Normal(tensor([[0.0], [2.0]]), 1.0)
    case = tensor([-3.0]), q_z, p_z, tensor([0.5, 0.5]).log()
    q = 1 / (1 + math.exp(2))  # of class 1
    terms = supervised_terms(*case, torch.tensor([1]), 4.0)
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {"reconstruction": 3, "kl": 2, "prior": math.log(2), "classification": -4 * math.log(q)}
    )
    prior = q * math.log(2 * q) + (1 - q) * math.log(2 * (1 - q))
    assert {name: term.item() for name, term in unsupervised_terms(*case).items()} == pytest.approx(
        {"reconstruction": 3, "kl": 2 * q, "prior": prior}
    )


def test_a_row_far_from_every_class_has_finite_losses_and_gradients():
    loc = torch.tensor([[1e3, -1e3]], requires_grad=True)
    p_z = Normal(torch.tensor([[0.0, 0.0], [50.0, 0.0]]), 1e-3)
    case = torch.zeros(1), Normal(loc, 1e-3), p_z, torch.tensor([0.5, 0.5]).log()
    for loss in (avda.unsupervised_loss(*case), avda.supervised_loss(*case, torch.tensor([0]))):
        assert loss.isfinite().all() and torch.autograd.grad(loss.sum(), loc)[0].isfinite().all()


@quick
@given(cases)
def test_the_game_is_binary_cross_entropy(case):
    source, target, weight = case[0], case[3], case[1].scale[:, 0]

    def entropy(logits, label, weight=None):
        return binary_cross_entropy_with_logits(logits, torch.full_like(logits, label), weight)

    close(avda.discriminator_loss(source, target), entropy(source, 1) + entropy(target, 0))
    weighted = avda.discriminator_loss(source, target, weight)
    close(weighted, entropy(source, 1, weight) + entropy(target, 0))
    close(avda.adversarial_loss(target), -entropy(target, 0))
    close(avda.adversarial_loss(target, saturating=False), entropy(target, 1))


def test_the_best_discriminator_reads_off_the_domains_information():
    source, target = torch.tensor([0, 0, 0, 1]), torch.tensor([0, 1, 1, 1, 1])
    joint = torch.stack([z.bincount().double() / len(z) for z in (source, target)]) / 2
    information = (joint * (2 * joint / joint.sum(0)).log()).sum()
    best = (joint[0] / joint[1]).log()
    close(math.log(2) - avda.discriminator_loss(best[source], best[target]) / 2, information)
    for worse in (best + 0.3, 2 * best, 0 * best):
        assert math.log(2) - avda.discriminator_loss(worse[source], worse[target]) / 2 < information


def test_only_the_papers_form_loses_its_gradient_to_a_winning_discriminator():
    logit = tensor([-15.0]).requires_grad_()
    paper, other = (
        torch.autograd.grad(avda.adversarial_loss(logit, saturating=form), logit)[0].item()
        for form in (True, False)
    )
    assert -1e-6 < paper < 0 and other == pytest.approx(-1, abs=1e-6)


@pytest.mark.parametrize(("rows", "prior"), [((3,), (3, 3)), ((4, 1), (3, 3)), ((4, 3), (3,))])
def test_shapes_that_would_broadcast_wrongly_are_refused(rows, prior):
    q_z, p_z = Normal(torch.zeros(rows), 1.0), Normal(torch.zeros(prior), 1.0)
    with pytest.raises(ValueError, match=r"q_z must have shape \(n, J\)"):
        avda.gaussian_kl(q_z, p_z)
    with pytest.raises(ValueError, match=r"z must have shape \(n, J\)"):
        avda.class_posterior(q_z.loc, p_z, torch.zeros(3))


def test_weights_must_match_the_logits():
    with pytest.raises(ValueError, match="weight must have the shape of source"):
        avda.discriminator_loss(torch.zeros(3, 1), torch.zeros(3, 1), torch.ones(3))
