"""A Gaussian process over config features. It learns how much each group of features matters."""

import math
from statistics import NormalDist

import numpy as np

NOISE = 0.04  # This share of the variance is expected to be noise.
LEAST_NOISE = 1e-4  # This keeps the covariance invertible.
PRIOR_SPREAD = 0.8  # This is the spread of a log weight about its expected value.
LEARNING_RATE = 0.15
CURIOSITY = 1.5  # This widens a forecast's spread, since a kernel's times have spikes that no smooth fit expects.

_NORMAL = NormalDist()
_GAPS = np.linspace(-12, 12, 241)
_LOG_GAINS = np.log([gap * math.erfc(-gap / math.sqrt(2)) / 2 + _NORMAL.pdf(gap) for gap in _GAPS])


def normal_scores(costs: np.ndarray) -> np.ndarray:
    """Ranks, spread as a normal distribution with the cheapest highest. So neither a failure nor a config that is
    1,000 times slower drowns the differences among the leaders."""
    _, group, counts = np.unique(costs, return_inverse=True, return_counts=True)
    shares = (counts.cumsum() - counts / 2) / len(costs)
    return -np.array([_NORMAL.inv_cdf(share) for share in shares.tolist()])[group]


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    exponent = (2 * first) @ second.T
    exponent -= np.einsum("ij,ij->i", first, first)[:, None]
    exponent -= np.einsum("ij,ij->i", second, second)
    return np.exp(exponent, out=exponent)


class Posterior:
    """The Gaussian process conditioned on some scores, with the likeliest constant mean and variance."""

    def __init__(self, points: np.ndarray, scores: np.ndarray, noise: float) -> None:
        self.points = points
        self.noise = noise
        self.covariance = similarity(points, points)
        self.precision = np.linalg.inv(self.covariance + noise * np.eye(len(points)))
        influence = self.precision.sum(axis=0)
        self.mean = influence @ scores / influence.sum()
        self.coefficients = self.precision @ (scores - self.mean)
        self.variance = max(self.coefficients @ (scores - self.mean) / len(scores), 1e-9)


class Forecast:
    """How promising each candidate is. A config under trial leaves little to learn near it, which spreads a batch."""

    def __init__(self, fit: Posterior, pending: np.ndarray, candidates: np.ndarray, to_beat: np.ndarray) -> None:
        known = np.vstack([fit.points, pending])
        self._fit = fit
        self._candidates = candidates
        self._covariances = similarity(candidates, known)
        self._lead = fit.mean + self._covariances[:, : len(fit.points)] @ fit.coefficients - to_beat
        precision = fit.precision
        if len(pending):
            precision = np.linalg.inv(similarity(known, known) + fit.noise * np.eye(len(known)))
        self._weights = self._covariances @ precision
        self._variance = 1 - np.einsum("ij,ij->i", self._weights, self._covariances)
        self._updates: list[np.ndarray] = []

    def log_expected_improvement(self) -> np.ndarray:
        spread = CURIOSITY * np.sqrt(np.maximum(self._variance, 1e-9) * self._fit.variance)
        return np.log(spread) + np.interp(self._lead / spread, _GAPS, _LOG_GAINS)

    def mark_pending(self, index: int) -> None:
        update = (
            similarity(self._candidates, self._candidates[[index]])[:, 0] - self._weights @ self._covariances[index]
        )
        for earlier in self._updates:
            update -= earlier * earlier[index]
        update /= math.sqrt(max(self._variance[index], 0) + self._fit.noise)
        self._updates.append(update)
        self._variance -= update**2


class Surrogate:
    """Keeps the weights between forecasts, so a step or two of Adam on the marginal likelihood keeps them current."""

    def __init__(self, group_of_feature: np.ndarray, expected_weights: np.ndarray) -> None:
        self._group_of_feature = group_of_feature
        self._expected = np.log([*expected_weights, NOISE])
        self._log_weights = self._expected.copy()
        self._momentum = np.zeros_like(self._expected)
        self._second_moment = np.zeros_like(self._expected)
        self._steps = 0

    def learn(self, features: np.ndarray, scores: np.ndarray) -> None:
        fit = self._fit(features, scores)
        misfit = np.outer(fit.coefficients, fit.coefficients) / fit.variance - fit.precision
        pull = misfit * fit.covariance
        by_feature = ((pull @ fit.points) * fit.points).sum(axis=0) - pull.sum(axis=0) @ fit.points**2
        gradient = np.append(np.bincount(self._group_of_feature, by_feature), np.trace(misfit) * fit.noise / 2)
        gradient -= (self._log_weights - self._expected) / PRIOR_SPREAD**2
        self._steps += 1
        self._momentum += 0.4 * (gradient - self._momentum)
        self._second_moment += 0.1 * (gradient**2 - self._second_moment)
        self._log_weights += (
            LEARNING_RATE * self._momentum / (np.sqrt(self._second_moment / (1 - 0.9**self._steps)) + 0.1)
        )

    def forecast(
        self, features: np.ndarray, scores: np.ndarray, pending: np.ndarray, others: np.ndarray, to_beat: np.ndarray
    ) -> Forecast:
        return Forecast(self._fit(features, scores), self._scaled(pending), self._scaled(others), to_beat)

    def novelty(self, known: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The share of each other point's variance that the known points leave, whatever their scores."""
        known = self._scaled(known)
        covariances = similarity(self._scaled(others), known)
        weights = covariances @ np.linalg.inv(similarity(known, known) + NOISE * np.eye(len(known)))
        return 1 - np.einsum("ij,ij->i", weights, covariances)

    def _fit(self, features: np.ndarray, scores: np.ndarray) -> Posterior:
        return Posterior(self._scaled(features), scores, math.exp(self._log_weights[-1]) + LEAST_NOISE)

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return features * np.exp(self._log_weights[self._group_of_feature] / 2)
