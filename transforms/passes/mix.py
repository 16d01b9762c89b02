"""Gives each source its share of train: whole epochs, and then a uniform sample of its documents.

Each document has a random key, from the seed and its place in the input. A source's sample is the documents whose keys
are at most some threshold, and the least threshold that meets the target overshoots it by less than one document.

Say that a source has 1,000M tokens, and must give 2,300M. That is two epochs and a sample of 300M, so the threshold is
near 0.3 of the keys' range. From the documents' lengths it is sure to lie between, say, 0.299 and 0.301. A survey adds
up the tokens below 0.299, and lists only the few documents between the two. That is enough to find it exactly.
"""

import base64
import collections
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..data.random_keys import scrambled
from ..data.sizes import parse_size
from ..dataset.folder import TRAIN
from ..errors import Advice, ConfigError, DataError, Option, did_you_mean, listed, quoted
from ..writer.staged_files import FILE, ORDER, PART, POSITION, TOKENS, StagedRows
from ..writer.totals import SourceMap, Totals
from .base import Pass, Restager, Result, Round, Rounds, Staged, by_task

_MOST_REPEATS = 1000
_MOST_DEVIATION = 0.01
_LAST_KEY = 2**64 - 1
_POSITION_BITS = 40
# By Hoeffding's inequality, the threshold then lies outside the surveyed keys less than once in 10^21 jobs.
_DEVIATIONS = 5


class _Draw(NamedTuple):
    """What one source gives."""

    epochs: int
    sample_tokens: int
    first_key: int  # the threshold lies from here
    last_key: int  # to here. Once it has been found, the two are the same


class _Lottery(NamedTuple):
    """All that a task must know to draw from tables of train."""

    source_map: SourceMap
    draws: list[_Draw]  # of each source
    seed: int

    def sources_and_keys(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        files, positions = table[FILE].to_numpy(), table[POSITION].to_numpy()
        if PART in table.column_names:
            positions = positions ^ (table[PART].to_numpy().astype(np.int64) << _POSITION_BITS)
        salts = scrambled(files, scrambled(np.array([self.seed], np.uint64)))
        return self.source_map.numbers_of(files), scrambled(positions, salts)


@dataclasses.dataclass(frozen=True)
class Mix(Pass):
    option, required_keys, optional_keys = "mix", ("weights",), ("tokens", "max_repeats", "seed")
    turn, doing, reason, light_rounds, sets_epochs = 20, "mixing", "not drawn for the mix", 1, True

    weights: Mapping[str, float]
    tokens: int | None = None  # None for as many as `max_repeats` allows
    max_repeats: int = 1
    seed: int = 0

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        weights, tokens = settings["weights"], settings.get("tokens")
        if not isinstance(weights, dict) or not weights:
            raise ConfigError('mix is written as {"weights": {"web": 0.7, "code": 0.3}}.', "mix")
        for name, weight in weights.items():
            if type(weight) not in (int, float) or not 0 <= weight < math.inf:
                raise ConfigError(f"mix: the weight of {name} must be a number from 0 up, not {weight!r}.", "mix")
        if not any(weights.values()):
            raise ConfigError("mix: every weight is 0.", "mix")
        numbers = {"max_repeats": settings.get("max_repeats", 1), "seed": settings.get("seed", 0)}
        for key, (lowest, highest) in {"max_repeats": (1, _MOST_REPEATS), "seed": (0, _LAST_KEY)}.items():
            if type(numbers[key]) is not int or not lowest <= numbers[key] <= highest:
                wanted = f"a whole number from {lowest} to {highest:,}"
                raise ConfigError(f"mix: {key} must be {wanted}, not {numbers[key]!r}.", "mix")
        target = None if tokens is None else parse_size(tokens, "mix", counts_tokens=True)
        return cls({str(name): weight for name, weight in weights.items()}, target, **numbers)

    def run(self, staged: Staged) -> Rounds:
        """Ranks the rows of train by source, then by epoch, then in input order."""
        totals = staged.totals
        targets = self.targets(totals.train_tokens)
        draws = [_draw(targets[name], totals.train_tokens[name], totals.squared_lengths[name]) for name in targets]
        lottery = _Lottery(totals.source_map, draws, self.seed)
        groups = by_task(rows for rows in staged.tables if rows.name == TRAIN)
        surveys = yield Round(_survey, ((group, lottery) for group in groups), is_light=True)
        settled = lottery._replace(draws=list(_with_thresholds(draws, surveys)))
        drawn = yield Round(_take_draws, ((group, settled) for group in groups))
        return [*drawn, Result([rows for rows in staged.tables if rows.name != TRAIN])]

    def require_sources(self, names: Sequence[str], without_train: Collection[str]) -> None:
        """Fails unless each source has a weight. One that has nothing for train needs none."""
        for name in self.weights:
            if name not in names:
                hint = did_you_mean(name, names)
                raise ConfigError(f"mix: there is no source {quoted(name)}.{hint} The sources: {listed(names)}.", "mix")
        if unweighted := [name for name in names if name not in self.weights and name not in without_train]:
            raise ConfigError(f"mix has no weight for {listed(unweighted)}. A weight of 0 leaves a source out.", "mix")

    def targets(self, supplies: Mapping[str, int]) -> dict[str, int]:
        """Gives the tokens that each source must give, from those that it has. Raises DataError if they are too few."""
        # As they were typed, so that 0.6 of 1,000 is 600.
        weights = {name: Fraction(str(self.weights.get(name, 0))) for name in supplies}
        total_weight = sum(weights.values())
        shares = {name: weight / total_weight for name, weight in weights.items()}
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

    def check(self, totals: Totals) -> None:
        """Fails unless the tokens that each source has given are within a point of its share."""
        tokens = totals.train_tokens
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


def _draw(target: int, supply: int, squared_lengths: float) -> _Draw:
    epochs, sample_tokens = divmod(target, max(supply, 1))
    margin = math.ceil(_DEVIATIONS * math.sqrt(squared_lengths)) + 1
    first, last = ((sample_tokens + offset) * _LAST_KEY // max(supply, 1) for offset in (-margin, margin))
    return _Draw(epochs, sample_tokens, max(first, 0), min(last, _LAST_KEY))


def _survey(restager: Restager, tables: list[StagedRows], lottery: _Lottery) -> None:
    """Finds a source's tokens below the surveyed keys, and in base64 the key and length of each document among them."""
    restager.result.found = []
    for _, table in restager.read(tables):
        (sources, keys), lengths = lottery.sources_and_keys(table), table[TOKENS].to_numpy().astype(np.uint64)
        for source in np.unique(sources).tolist():
            is_own, draw = sources == source, lottery.draws[source]
            if draw.sample_tokens:
                below = int(lengths[is_own & (keys < draw.first_key)].sum())
                is_between = is_own & (keys >= draw.first_key) & (keys <= draw.last_key)
                pairs = np.stack([keys[is_between], lengths[is_between]], 1).astype("<u8")
                restager.result.found.append([source, below, base64.b64encode(pairs.tobytes()).decode()])


def _with_thresholds(draws: Sequence[_Draw], surveys: Sequence[Result]) -> Iterator[_Draw]:
    below, between = collections.Counter[int](), collections.defaultdict[int, bytearray](bytearray)
    for source, tokens, pairs in (finding for survey in surveys for finding in survey.found):
        below[source] += tokens
        between[source] += base64.b64decode(pairs)
    for source, draw in enumerate(draws):
        if draw.sample_tokens:
            keys, lengths = np.frombuffer(between[source], "<u8").reshape(-1, 2).T
            order, wanted = np.argsort(keys), draw.sample_tokens - below[source]
            if not 0 < wanted <= lengths.sum():
                raise DataError("The survey of the mix does not agree with the job's counts. Run the job again.")
            threshold = int(keys[order[np.cumsum(lengths[order]).searchsorted(np.uint64(wanted))]])
            draw = draw._replace(first_key=threshold, last_key=threshold)
        yield draw


def _take_draws(restager: Restager, tables: list[StagedRows], lottery: _Lottery) -> None:
    epochs, sample_tokens, _, thresholds = np.array(lottery.draws, np.uint64).T
    drawn = []
    for staged, table in restager.read(tables):
        sources, keys = lottery.sources_and_keys(table)
        copies = epochs[sources].astype(np.int64) + ((sample_tokens[sources] > 0) & (keys <= thresholds[sources]))
        restager.count(staged, table, copies)
        drawn.append((staged, table, sources, copies))
    for epoch in range(max(int(copies.max()) for *_, copies in drawn)):
        for staged, table, sources, copies in drawn:
            for source in np.unique(sources[copies > epoch]).tolist():
                rows, new_order = np.flatnonzero((sources == source) & (copies > epoch)), None
                if epoch and ORDER in table.column_names:  # or else a shuffle would leave the copies side by side
                    new_order = scrambled(table[ORDER].to_numpy()[rows], epoch)
                restager.take(staged._replace(rank=(source, epoch, *staged.rank)), table, rows, new_order)
        restager.flush()


PASS = Mix
