"""What is known about one plaintext."""

import dataclasses

from jax_he._tracing.intervals import Interval
from jax_he.bfv._planning.noise import Factor


@dataclasses.dataclass(frozen=True, eq=False)
class Message:
    """Its values, and what it multiplies noise by."""

    values: Interval  # [N]
    factor: Factor

    def __or__(self, other: "Message") -> "Message":
        return Message(self.values | other.values, self.factor | other.factor)
