"""Monotone maps x(y) of a positive variable y, which turn the law of an eigenvalue into that of an angle, say."""

import dataclasses
from typing import Protocol

import numpy as np


class Map(Protocol):
    """A monotone x(y), its inverse y(x), and log |dy/dx| as a function of x."""

    def forward(self, y: np.ndarray) -> np.ndarray: ...

    def inverse(self, x: np.ndarray) -> np.ndarray: ...

    def log_slope(self, x: np.ndarray) -> np.ndarray: ...


class ToAngle:
    """x = θ, from y = cot²θ."""

    def forward(self, y: np.ndarray) -> np.ndarray:
        return np.arctan2(1, np.sqrt(y))

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return np.tan(x) ** -2.0

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        return np.log(2 * np.cos(x)) - 3 * np.log(np.sin(x))


class ToCosine:
    """x = cos θ, from y = cot²θ."""

    def forward(self, y: np.ndarray) -> np.ndarray:
        return (1 + 1 / y) ** -0.5

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return x * x / ((1 - x) * (1 + x))

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        return np.log(2 * x) - 2 * np.log((1 - x) * (1 + x))


@dataclasses.dataclass(frozen=True)
class ToPower:
    """x = (shift + factor·y)^power."""

    power: float
    shift: float = 0.0
    factor: float = 1.0

    def forward(self, y: np.ndarray) -> np.ndarray:
        return (self.shift + self.factor * y) ** self.power

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return (x ** (1 / self.power) - self.shift) / self.factor

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        return (1 / self.power - 1) * np.log(x) - np.log(abs(self.power) * self.factor)


@dataclasses.dataclass(frozen=True)
class ToSineDistance:
    """x² = lost + count/(1 + y): `count` angles whose mean squared sine is 1/(1 + y), and `lost` right angles."""

    count: int
    lost: int

    def forward(self, y: np.ndarray) -> np.ndarray:
        return np.sqrt(self.lost + self.count / (1 + y))

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return (self.lost + self.count - x * x) / (x * x - self.lost)

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        return np.log(2 * self.count * x) - 2 * np.log(np.abs(x * x - self.lost))
