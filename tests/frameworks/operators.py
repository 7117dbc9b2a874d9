"""Operators as users write them."""

import cmath
import math

import numpy as np


def affine(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def running_softmax(left, right):
    top = max(left[0], right[0])
    return top, left[1] * math.exp(left[0] - top) + right[1] * math.exp(right[0] - top)


def largest_magnitude(left, right):
    return left if abs(left) > abs(right) else right


def either(left, right):
    """The probability of one or both of two independent events."""
    return left + right - left * right


def norm(left, right):
    return np.sqrt(left**2 + right**2)


def argmax(left, right):
    """The second member is an index."""
    return left if left[0] >= right[0] else right


def mean_and_spread(left, right):
    (m, a, p), (n, b, q) = left, right
    count, gap = m + n, b - a
    return count, a + gap * n / count, p + q + gap * gap * m * n / count


def clamped_shift(left, right):
    """Maps x -> min(max(x + shift, low), high)."""

    def clamp(x):
        return min(max(x + right[0], right[1]), right[2])

    return left[0] + right[0], clamp(left[1]), clamp(left[2])


def matrix_product(left, right):
    (a, b, c, d), (e, f, g, h) = left, right
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def _cross(u, v, i, j):
    return u[i] * v[j] - u[j] * v[i]


def quaternion_product(p, q):
    dot = 0.0
    for i in range(1, 4):
        dot += p[i] * q[i]
    return (
        p[0] * q[0] - dot,
        p[0] * q[1] + q[0] * p[1] + _cross(p, q, 2, 3),
        p[0] * q[2] + q[0] * p[2] + _cross(p, q, 3, 1),
        p[0] * q[3] + q[0] * p[3] + _cross(p, q, 1, 2),
    )


def plane_maps(left, right):
    """x -> x @ M + b, with M in the first four members."""
    x, y = left[4:]
    moved = x * right[0] + y * right[2] + right[4], x * right[1] + y * right[3] + right[5]
    return matrix_product(left[:4], right[:4]) + moved


def two_matrix_products(left, right):
    return matrix_product(left[:4], right[:4]) + matrix_product(right[4:], left[4:])


def rotate_and_mirror(left, right):
    """z -> a * z or a * conj(z), which has no complex derivative. The second member says which."""
    a = left[0].conjugate() if right[1] else left[0]
    return a * right[0], left[1] != right[1]


def complex_log_sum(left, right):
    return cmath.log(cmath.exp(left) + cmath.exp(right))


# The kind of each member: real, positive, complex, index or bool.
OPERATORS = {
    affine: "rr",
    running_softmax: "rr",
    largest_magnitude: "r",
    either: "r",
    norm: "r",
    argmax: "ri",
    mean_and_spread: "prp",
    clamped_shift: "rrp",
    matrix_product: "rrrr",
    quaternion_product: "rrrr",
    plane_maps: "rrrrrr",
    two_matrix_products: "rrrrrrrr",
    rotate_and_mirror: "cb",
    complex_log_sum: "c",
}


def sample(rng, kinds, shape):
    make = {
        "r": lambda: rng.normal(size=shape) * 0.7,
        "p": lambda: rng.uniform(1, 2, shape),
        "c": lambda: rng.normal(size=shape) * 0.5 + 0.4j * rng.normal(size=shape),
        "i": lambda: rng.integers(0, 99, shape),
        "b": lambda: rng.random(shape) < 0.5,
    }
    return [np.asarray(make[kind]()) for kind in kinds]
