"""What a measurement may spend, and the noise that buys. Both are public."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

NoiseKind: TypeAlias = Literal["laplace", "gaussian"]


@dataclass(frozen=True)
class Noise:
    """Independent noise on each element, by OpenDP's scale: Laplace's b or the Gaussian's sigma."""

    kind: NoiseKind
    scale: float

    @property
    def variance(self) -> float:
        return self.scale**2 * (2 if self.kind == "laplace" else 1)


@dataclass(frozen=True)
class Privacy:
    """A privacy loss for adding or removing one person: epsilon for Laplace, rho for Gaussian."""

    kind: NoiseKind
    amount: float

    @property
    def norm(self) -> Literal[1, 2]:
        """The norm in which this noise measures sensitivity."""
        return 1 if self.kind == "laplace" else 2

    def part(self, share: float) -> "Privacy":
        return Privacy(self.kind, self.amount * share)

    def noise(self, sensitivity: float = 1.0) -> Noise:
        """The noise that spends all of this on one statistic."""
        precision = self.amount if self.kind == "laplace" else math.sqrt(2 * self.amount)
        return Noise(self.kind, sensitivity / precision)
