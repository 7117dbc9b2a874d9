"""Picks few cases from a table of options, so that every pair of values meets in one of them."""

import random
from collections.abc import Callable
from itertools import combinations, product
from typing import NamedTuple


class Table(NamedTuple):
    check: Callable  # (stage, rng, **case), which makes the calls and compares their results
    choices: dict[str, list]
    # Whether some options that have been chosen so far cannot go together. It gets None for others.
    clash: Callable = lambda case: False
    # The options of which every mix is wanted, and not just every pair.
    complete: tuple[str, ...] = ()


class _Partial(dict):
    def __getattr__(self, name):
        return self.get(name)


def cases(table, seed=0):
    """A dict of option values for each case. No value may be None."""
    rng, choices = random.Random(seed), table.choices

    def is_allowed(case):
        return not table.clash(_Partial(case))

    def mixes(names):
        values = product(*[choices[name] for name in names])
        return list(filter(is_allowed, [dict(zip(names, mix, strict=True)) for mix in values]))

    pairs = [pair for names in combinations(choices, 2) for pair in mixes(names)]
    unmet = {frozenset(pair.items()) for pair in pairs}

    def completed(start):
        """`start`, with each other option set to the value that meets the most new pairs."""
        for _ in range(100):
            case = dict(start)
            for name in rng.sample(list(choices), len(choices)):
                shuffled = rng.sample(choices[name], len(choices[name]))
                allowed = [(name, v) for v in shuffled if is_allowed({name: v} | case)]
                if not allowed:
                    break
                best = max(
                    allowed, key=lambda new: sum({new, old} in unmet for old in case.items())
                )
                case.setdefault(*best)
            else:
                unmet.difference_update(map(frozenset, combinations(case.items(), 2)))
                return {name: case[name] for name in choices}
        raise ValueError(f"no case has {start}")

    found = [completed(mix) for mix in mixes(table.complete)]
    return found + [completed(pair) for pair in pairs if frozenset(pair.items()) in unmet]
