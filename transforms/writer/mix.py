"""The settings of a mix, and how many tokens each source must give for it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

from ..errors import Advice, ConfigError, DataError, Option, did_you_mean, listed, quoted

_MOST_DEVIATION = 0.01


@dataclasses.dataclass(frozen=True)
class Mix:
    weights: Mapping[str, float]
    tokens: int | None = None  # None for as many as `max_repeats` allows
    max_repeats: int = 1
    seed: int = 0

    def require_sources(self, names: Sequence[str], without_train: Collection[str]) -> None:
        """A source that has nothing for train needs no weight."""
        for name in self.weights:
            if name not in names:
                hint = did_you_mean(name, names)
                raise ConfigError(f"mix: there is no source {quoted(name)}.{hint} The sources: {listed(names)}.", "mix")
        if unweighted := [name for name in names if name not in self.weights and name not in without_train]:
            raise ConfigError(f"mix has no weight for {listed(unweighted)}. A weight of 0 leaves a source out.", "mix")

    def targets(self, supplies: Mapping[str, int]) -> dict[str, int]:
        """From the tokens that each source has for train. Raises DataError if they are too few."""
        # As they were typed, so that 0.6 of 1,000 is 600.
        weights = {name: Fraction(str(self.weights.get(name, 0))) for name in supplies}
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        most_by_source = {name: self.max_repeats * supplies[name] / share for name, share in shares.items() if share}
        scarcest = min(most_by_source, key=most_by_source.__getitem__)
        most = most_by_source[scarcest]
        if not most:
            reason = f"The source {quoted(scarcest)} has no tokens left for train, so it cannot have a share."
            raise DataError(reason, advice=[Advice("Give it the weight 0, or see why its records were filtered")])
        if self.tokens is not None and self.tokens > most:
            needed = self.tokens * shares[scarcest]
            raise DataError(
                f"The mix cannot have {self.tokens:,} tokens. The source {quoted(scarcest)} would have to give "
                f"{round(needed):,}, and it has {supplies[scarcest]:,}, which max_repeats {self.max_repeats} makes "
                f"{self.max_repeats * supplies[scarcest]:,}. The largest mix with these weights has {int(most):,} "
                "tokens.",
                advice=[
                    Advice.of(
                        "Ask for fewer, change the weights, or use {}",
                        Option("max_repeats", str(-(-needed // supplies[scarcest]))),
                    )
                ],
            )
        total = most if self.tokens is None else self.tokens
        return {name: max(round(total * share), 1) if share else 0 for name, share in shares.items()}

    def require_shares(self, tokens: Mapping[str, int]) -> None:
        """Fails unless the tokens that each source has given are within a point of its share."""
        wanted = {name: self.weights.get(name, 0) / sum(self.weights.values()) for name in tokens}
        found = {name: count / sum(tokens.values()) for name, count in tokens.items()}
        if any(abs(found[name] - wanted[name]) > _MOST_DEVIATION for name in tokens):
            name = max(tokens, key=lambda name: found[name] - wanted[name])
            raise DataError(
                f"The source {quoted(name)} would have {found[name]:.1%} of the mix in place of {wanted[name]:.1%}. A "
                f"mix takes whole documents, and its documents are too long for a mix of {sum(tokens.values()):,} "
                "tokens.",
                advice=[
                    Advice.of(
                        "Make the mix larger with {} or more data, or cut up the long documents", Option("max_repeats")
                    )
                ],
            )
