"""The geometry of the features that the head reads, [images, width]. None where a measure is undefined."""

import torch
from torch import Tensor


def _spectrum(features: Tensor) -> Tensor:
    """The squared singular values of the centred features. float64 keeps the small ones through squaring."""
    centred = features.double() - features.double().mean(0)
    if not centred.isfinite().all():
        raise ValueError("the features are not finite")
    return torch.linalg.eigvalsh(centred.T @ centred).clamp(min=0)


def effective_rank(features: Tensor) -> float | None:
    """exp of the entropy of the normalised singular values."""
    singular = _spectrum(features).sqrt()
    return torch.special.entr(singular / singular.sum()).sum().exp().item() if singular.any() else None


def participation_ratio(features: Tensor) -> float | None:
    """(Σλ)² / Σλ² over the eigenvalues of the covariance."""
    variances = _spectrum(features)
    return (variances.sum().square() / variances.square().sum()).item() if variances.any() else None


def separation(features: Tensor, labels: Tensor) -> float | None:
    """Mean distance between class centroids / mean distance of a sample to its own centroid."""
    features = features.double()
    _, member_of, sizes = labels.unique(return_inverse=True, return_counts=True)
    centroids = features.new_zeros(len(sizes), features.shape[1]).index_add(0, member_of, features)
    centroids /= sizes[:, None]
    within = torch.linalg.vector_norm(features - centroids[member_of], dim=1).mean()
    return None if len(sizes) < 2 or within == 0 else (torch.pdist(centroids).mean() / within).item()
