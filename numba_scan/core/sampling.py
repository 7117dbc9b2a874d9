"""The settings of `sample`, and what each must be."""

from typing import Any, Generic, NamedTuple, TypeVar

from numba_scan.core.requirement import Requirement

Item = TypeVar("Item")


class Settings(NamedTuple, Generic[Item]):
    """Each has one value for all rows, or one for each."""

    uniform: Item
    temperature: Item
    top_k: Item
    top_p: Item
    min_p: Item


def is_bad_uniform(value: Any) -> Any:
    return (value != value) | (value < 0) | (value >= 1)


def is_bad_temperature(value: Any) -> Any:
    return (value != value) | (value < 0)


def is_bad_top_k(value: Any) -> Any:
    return value < 1


def is_bad_top_p(value: Any) -> Any:
    return (value != value) | (value <= 0) | (value > 1)


def is_bad_min_p(value: Any) -> Any:
    return (value != value) | (value < 0) | (value > 1)


REQUIREMENTS = Settings(
    uniform=Requirement(is_bad_uniform, "a uniform outside [0, 1)"),
    temperature=Requirement(is_bad_temperature, "a temperature that is negative or NaN"),
    top_k=Requirement(is_bad_top_k, "a top_k less than 1"),
    top_p=Requirement(is_bad_top_p, "a top_p outside (0, 1]"),
    min_p=Requirement(is_bad_min_p, "a min_p outside [0, 1]"),
)
