"""Fits a spatial model with an intrinsic prior by gradient steps on its marginal likelihood, in PyTorch.

A field x on a lattice has the intrinsic conditional autoregressive (ICAR) prior: its precision is τ·R for the graph
Laplacian R, which is singular, and its sum is zero. Some sites are observed, with noise of precision κ. Given those
observations y, the field has the precision Q = τ·R + κ·D and the canonical vector b = κ·y, where D marks the sites.
"""

import math

import cholla
import cholla.torch
import numpy as np
import scipy.sparse as sp
import torch

SIDE, TRUE_TAU, TRUE_KAPPA = 20, 2.0, 9.0
n, rng = SIDE**2, np.random.default_rng(1)

differences = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(SIDE - 1, SIDE))
R = sp.coo_array(sp.kronsum(differences.T @ differences, differences.T @ differences))
prior = cholla.SemidefiniteCholesky(R)
log_pseudo_det = prior.log_pseudo_det()

field = prior.sample(rng.standard_normal(n)) / math.sqrt(TRUE_TAU)
sites = np.flatnonzero(rng.random(n) < 0.7)
y = field[sites] + rng.standard_normal(len(sites)) / math.sqrt(TRUE_KAPPA)

# The entries of R, and then those of D. Duplicates are summed.
pattern = cholla.torch.Pattern.from_indices(np.r_[R.row, sites], np.r_[R.col, sites], n)
of_prior, of_noise = torch.tensor(R.data), torch.ones(len(sites), dtype=torch.float64)
observed, ones = torch.tensor(np.bincount(sites, y, n)), torch.ones(n, dtype=torch.float64)


def log_likelihood(logarithms: torch.Tensor) -> torch.Tensor:
    """The log-density of y, for the logarithms of τ and κ."""
    tau, kappa = logarithms.exp()
    values, b = torch.cat([tau * of_prior, kappa * of_noise]), kappa * observed
    solutions, log_det = pattern.solve_and_log_det(values, torch.stack([b, ones], 1))
    # The mean and the variance that the field's sum would have without the constraint.
    mean, variance = solutions.sum(0)
    posterior = log_det + (variance / n).log() - b @ solutions[:, 0] + mean**2 / variance
    noise = len(sites) * (kappa / (2 * math.pi)).log() - b @ observed
    twice: torch.Tensor = prior.rank * tau.log() + log_pseudo_det + noise - posterior
    return twice / 2


logarithms = torch.zeros(2, dtype=torch.float64, requires_grad=True)
# Rprop follows the sign of the gradient, with a step that adapts.
optimizer = torch.optim.Rprop([logarithms], lr=0.1, maximize=True)
for _ in range(100):
    optimizer.zero_grad()
    log_likelihood(logarithms).backward()
    optimizer.step()
(tau, kappa), fitted = logarithms.exp().tolist(), log_likelihood(logarithms).item()

Q = sp.coo_array((np.r_[tau * R.data, np.full(len(sites), kappa)], (pattern.rows, pattern.columns)))
posterior = cholla.cholesky(Q).constrained(np.ones(n))
mean, variances = posterior.mean(kappa * observed.numpy()), posterior.inverse_diagonal()

print(f"tau = {tau:.3f} (truly {TRUE_TAU}) and kappa = {kappa:.3f} (truly {TRUE_KAPPA}); log-likelihood {fitted:.6f}")
print(f"{np.mean(abs(field - mean) < 1.96 * np.sqrt(variances)):.0%} of the field lies within its 95% intervals")

# The same by dense kriging, from covariances.
covariance = np.linalg.pinv(tau * R.toarray(), rcond=1e-10, hermitian=True)
of_y = covariance[np.ix_(sites, sites)] + np.eye(len(sites)) / kappa
weights = np.linalg.solve(of_y, covariance[sites])
errors = [
    abs(fitted + (np.linalg.slogdet(2 * np.pi * of_y)[1] + y @ np.linalg.solve(of_y, y)) / 2),
    abs(mean - y @ weights).max(),
    abs(variances - np.diag(covariance - covariance[:, sites] @ weights)).max(),
]
print(f"the likelihood, the mean and the variances differ from dense ones by at most {max(errors):.0e}")
