"""Each measure on numbers with a known answer, and against scipy or scikit-learn."""

import math

import numpy as np
import pytest
import torch
from scipy.linalg import svdvals
from scipy.spatial import distance
from scipy.stats import entropy
from sklearn import linear_model
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.neighbors import NearestCentroid

from oqc.analysis.cosines import absolute_cosine, chance
from oqc.analysis.features import effective_rank, participation_ratio, separation
from oqc.analysis.redundancy import PENALTY, Ridge


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_cosine_of_known_angles():
    others = torch.tensor([[3.0, 0], [-2, 0], [0, 5], [1, 1], [0, 0]])
    cosines = absolute_cosine(torch.tensor([1.0, 0]).expand(5, 2), others)
    assert cosines.tolist() == pytest.approx([1, 1, 0, math.sqrt(0.5), 0])


def test_cosine_agrees_with_scipy():
    a, b = normal(20, 7), normal(20, 7, seed=1)
    expected = [abs(1 - distance.cosine(u, v)) for u, v in zip(a.numpy(), b.numpy(), strict=True)]
    assert absolute_cosine(a, b).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dim", [14, 256])
def test_random_directions_overlap_at_chance(dim):
    cosines = absolute_cosine(normal(8000, dim), normal(8000, dim, seed=1))
    assert cosines.mean().item() == pytest.approx(chance(dim), rel=0.04)


@pytest.mark.parametrize("rank", [1, 3, 8])
def test_equal_spread_in_k_directions_gives_k(rank):
    directions = torch.linalg.qr(normal(8, 8)).Q[:rank]
    features = torch.cat([directions, -directions]) + 5
    assert effective_rank(features) == pytest.approx(rank, rel=1e-4)
    assert participation_ratio(features) == pytest.approx(rank, rel=1e-4)


def test_spectra_agree_with_scipy_and_scikit_learn():
    features = normal(300, 12) * torch.logspace(0, -5, 12) @ normal(12, 12, seed=1) + 3
    exact = features.double().numpy()
    assert effective_rank(features) == pytest.approx(math.exp(entropy(svdvals(exact - exact.mean(0)))))
    assert participation_ratio(features) == pytest.approx(1 / sum(PCA().fit(exact).explained_variance_ratio_ ** 2))


def test_separation_of_two_known_clusters():
    features = torch.tensor([[0.0, 1], [0, -1], [10, 3], [10, -3]])
    assert separation(features, torch.tensor([4, 4, 9, 9])) == pytest.approx(10 / 2)


def test_separation_agrees_with_scikit_learn_on_unequal_classes():
    labels = torch.arange(5).repeat_interleave(torch.tensor([3, 40, 7, 20, 2]))
    features = (normal(72, 6) + normal(5, 6, seed=1)[labels]).double()
    centroids = NearestCentroid().fit(features.numpy(), labels.numpy()).centroids_
    within = distance.cdist(features, centroids)[np.arange(72), labels].mean()
    assert separation(features, labels) == pytest.approx(distance.pdist(centroids).mean() / within)


def test_undefined_geometry_is_none():
    assert effective_rank(normal(1, 4)) is None
    assert participation_ratio(torch.ones(5, 4)) is None
    assert separation(normal(5, 4), torch.zeros(5, dtype=torch.long)) is None
    assert separation(normal(5, 4), torch.arange(5)) is None


def held_out_r2(x, y, fitted):
    ridge = Ridge()
    for rows in torch.arange(fitted).split(37):
        ridge.add(x[rows], y[rows])
    ridge.solve()
    for rows in torch.arange(fitted, len(x)).split(37):
        ridge.score(x[rows], y[rows])
    return ridge.r2()


@pytest.mark.parametrize(("signal", "noise", "expected"), [(1, 0, 1), (1, 1, 0.5), (0, 1, 0)])
def test_ridge_finds_the_linear_share(signal, noise, expected):
    x = normal(4000, 8)
    y = signal * x @ torch.linalg.qr(normal(8, 8, seed=1)).Q + noise * normal(4000, 8, seed=2)
    assert held_out_r2(x, y, 2000) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("fitted", [12, 400])
@pytest.mark.parametrize("offset", [0, 1000])
def test_ridge_agrees_with_scikit_learn(fitted, offset):
    x = normal(500, 20) * torch.logspace(0, -2, 20) + torch.linspace(0, 1, 500)[:, None] + offset
    y = (x - offset) @ normal(20, 6, seed=1) + normal(500, 6, seed=2) + offset
    x64, y64 = x.double().numpy(), y.double().numpy()
    alpha = PENALTY * fitted * x64[:fitted].var(0).mean()
    predicted = linear_model.Ridge(alpha).fit(x64[:fitted], y64[:fitted]).predict(x64[fitted:])
    expected = r2_score(y64[fitted:], predicted, multioutput="variance_weighted")
    assert held_out_r2(x, y, fitted) == pytest.approx(expected, rel=2e-3)
