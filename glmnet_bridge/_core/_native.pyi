from collections.abc import Sequence
from enum import Enum
from typing import Any, overload

from glmnet_bridge._typing import Array, Floats, Indices

def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def use_instruction_set(name: str, /) -> None: ...

class Design:
    packed_size: int
    def __init__(
        self,
        n_rows: int,
        raw: Sequence[Array | None],
        blocks: Sequence[tuple[Array, int, Array | None]],
        splines: Sequence[
            tuple[Sequence[tuple[Array, Floats, Floats]], Array | None, int, Array | None]
        ],
        rows: Indices | None,
        shift: Floats,
        derived: Floats | None,
    ) -> None: ...
    def matvec(self, start: int, stop: int, coefs: Floats, out: Floats) -> None: ...
    def accumulate(
        self, start: int, stop: int, v: Floats | None, w: Floats | None, out: Floats
    ) -> None: ...
    def precise_transpose_matvec(self, v: Floats, out: Floats) -> None: ...
    def unpack_gram(self, packed: Floats, rows: Indices, columns: Indices, out: Floats) -> None: ...
    def unpack_diagonal(self, packed: Floats, out: Floats) -> None: ...
    def quadratic_forms(
        self,
        start: int,
        stop: int,
        matrix: Floats,
        out: Floats,
        block: int = -1,
        diagonal: Floats | None = None,
    ) -> None: ...
    def expand(self, start: int, stop: int, position: Indices, out: Floats) -> None: ...

def summarise(array: Array, /) -> tuple[int, int, float]: ...

class Selection:
    def __init__(
        self, design: Design, slots: Indices, centres: Floats, blocks: Indices, /
    ) -> None: ...
    def combine(self, start: int, stop: int, coefs: Floats, out: Floats) -> None: ...
    def correlate(self, start: int, stop: int, values: Floats, out: Floats) -> None: ...

_PathSettings = tuple[float, float, float, float, int, int]

class Path:
    @overload
    def __init__(self, coordinates: Floats, settings: _PathSettings, gram: Floats) -> None: ...
    @overload
    def __init__(
        self,
        coordinates: Floats,
        settings: _PathSettings,
        design: Design,
        slots: Indices,
        columns: Floats,
        likelihood: Likelihood | None,
        response: Floats,
    ) -> None: ...
    def solve(
        self,
        lambdas: Floats,
        least_gain: float,
        least_deviance: float,
        deviances: Floats,
        counts: Indices,
        coordinates: Indices,
        values: Floats,
    ) -> int: ...

def column_moments(design: Design, first: int, weights: Floats, out: Floats) -> None: ...
def descend_gram(
    penalty: Floats, state: Floats, stopping: tuple[float, float, int], gram: Floats
) -> bool: ...
def descend_groups(
    penalty: Floats,
    state: Floats,
    stopping: tuple[float, float, int],
    gram: Floats,
    groups: Indices,
) -> bool: ...
def descend_rows(
    penalty: Floats,
    state: Floats,
    stopping: tuple[float, float, int],
    dense: Selection,
    sparse: tuple[Indices, Indices, Floats],
    columns: Indices,
    outputs: Indices,
    scales: Floats,
    curvature: Floats,
    shares: Floats | None,
    diagonal: Floats,
) -> bool: ...
def slots_times(slots: Indices, values: Floats, x: Floats, out: Floats) -> None: ...
def slots_transpose_times(slots: Indices, values: Floats, x: Floats, out: Floats) -> None: ...
def add_slot_sums(slots: Indices, columns: Floats, weights: Floats, cross: Floats) -> None: ...
def sweep(
    starts: Indices,
    slots: Indices,
    weights: Floats,
    inverses: Floats,
    others: Floats,
    first: Floats,
    out: Floats,
) -> None: ...
def sum_along_chains(
    times: Indices, to_next: Floats, to_time: Floats, by_node: Floats, by_time: Floats
) -> None: ...
def spread_along_chains(
    times: Indices, to_next: Floats, to_time: Floats, by_time: Floats, by_node: Floats
) -> None: ...
def lowest_connected(one: Indices, other: Indices, out: Indices) -> None: ...
def sampled_product(
    starts: Indices, columns: Indices, values: Floats, matrix: Floats, out: Floats
) -> None: ...

class Cholesky:
    positive: bool
    def __init__(self, matrix: Floats, damping: float, /) -> None: ...
    def solve(self, rhs: Floats) -> None: ...
    def invert(self, out: Floats) -> None: ...
    def logdet(self) -> float: ...

class CrossedStructure:
    n_sparse: int
    def __init__(self, slots: Indices, n_levels: Indices, widths: Indices, /) -> None: ...
    def is_nested(self) -> bool: ...
    def columns(self) -> Indices: ...
    def eliminate_singular(
        self,
        values: Floats,
        weighted: Floats,
        tolerance: float,
        is_dependent: Array,
        corner: Floats,
    ) -> None: ...

class CrossedFactor:
    positive: bool
    def __init__(
        self, structure: CrossedStructure, values: Floats, weighted: Floats, prior: Floats, /
    ) -> None: ...
    def logdet(self) -> float: ...
    def solve(self, rhs: Floats) -> None: ...
    def row_products(self, values: Floats, out: Floats) -> None: ...
    def inverse_diagonal(self, out: Floats) -> None: ...
    def corner_inverse(self, out: Floats) -> None: ...
    def inverse_parts(
        self,
    ) -> tuple[tuple[Floats, Indices, Indices], tuple[Floats, Indices, Indices]]: ...

class SmallMixed:
    def __init__(
        self,
        model: Likelihood | Link,
        structure: CrossedStructure,
        values: Floats,
        x: Floats,
        y: Array,
        weights: Floats,
        offset: Floats,
        linear_term: Floats,
        n_gaps: int,
        reml: bool,
        /,
    ) -> None: ...
    def evaluate(
        self,
        loadings: Floats,
        log_gaps: Floats,
        rule: Floats,
        entries: Indices,
        modes: Floats,
        corners: Floats,
        factor_gradient: Floats,
        coef_gradient: Floats,
        information: Floats,
        gap_rows: Floats,
    ) -> tuple[float, float]: ...

class LinearMixed:
    def __init__(
        self,
        structure: CrossedStructure,
        values: Floats,
        weighted: Floats,
        border: Floats,
        gram: Floats,
        df: float,
        reml: bool,
        /,
    ) -> None: ...
    def evaluate(
        self,
        loadings: Floats,
        entries: Indices,
        modes: Floats,
        inverse: Floats,
        gradient: Floats,
        information: Floats,
    ) -> tuple[float, float]: ...

class OpKind(Enum):
    linear = ...
    activate = ...
    place = ...
    max_pool = ...
    dropout = ...
    moments = ...
    normalise = ...
    embed = ...

class Nonlinearity(Enum):
    logistic = ...
    tanh = ...
    relu = ...
    softplus = ...
    silu = ...
    link = ...

class Program:
    def __init__(
        self,
        ops: list[Any],
        n_features: int,
        n_params: int,
        n_state: int,
        input: tuple[int, int],
        output: tuple[int, int],
        /,
    ) -> None: ...

class Tape64:
    def __init__(self, program: Program, n_rows: int, staged: bool, /) -> None: ...
    def forward(
        self,
        params: Array,
        state: Array,
        begin: int,
        end: int,
        noise: int | None,
        inputs: Array | None = None,
        outputs: Array | None = None,
        moments: Array | None = None,
    ) -> None: ...
    def backward(
        self,
        params: Array,
        state: Array,
        begin: int,
        end: int,
        noise: int | None,
        seed: Array | None = None,
        gradient: Array | None = None,
        pull: Array | None = None,
        input_gradient: Array | None = None,
        jacobian: Array | None = None,
        gram: Array | None = None,
    ) -> None: ...

class Tape32(Tape64): ...

def adam_step(
    params: Array,
    score: Array,
    state: Array,
    score_scale: float,
    momentum: float,
    square_decay: float,
    rate: float,
    floor: float,
    retained: float,
    novelty: float,
) -> None: ...
def shrink_rows(values: Array, amount: float) -> None: ...

class Increments:
    def __init__(self, starts: Array, scales: Array, shares: Array) -> None: ...
    def to_table(self, values: Array) -> None: ...
    def to_increments(self, gradient: Array) -> None: ...

class EncodedDeviance:
    def __init__(
        self,
        increments: Increments,
        activation: Nonlinearity,
        likelihood: Likelihood,
        positions: Array,
        y: Array,
        weights: Array | None,
        offset: Array,
        gain: float,
        score_scale: float,
    ) -> None: ...
    def deviance(self, params: Array, rows: Array) -> float: ...
    def descend(
        self,
        params: Array,
        state: Array,
        rows: Array,
        sizes: Array,
        constants: Array,
        shrinkage: Array,
        bounds: Array | None,
    ) -> tuple[float, float]: ...

class Link(Enum):
    logit = 0
    probit = 1
    cloglog = 2
    cauchit = 3
    log = 4
    identity = 5
    inverse = 6
    inverse_squared = 7
    sqrt = 8
    loglog = 9

class LinkQuantity(Enum):
    mean = 0
    slope = 1
    turn = 2
    log_mean = 3
    log_rest = 4

class Family(Enum):
    gaussian = 0
    binomial = 1
    power = 2
    negative_binomial = 3

class Likelihood:
    def __init__(self, family: Family, shape: float, link: Link, /) -> None: ...
    def row_terms(
        self, curvature: int, y: Floats, weights: Floats | None, eta: Floats, out: Floats
    ) -> None: ...
    def fused_pass(
        self,
        curvature: int,
        design: Design,
        start: int,
        stop: int,
        y: Floats,
        weights: Floats | None,
        offset: Floats | None,
        coefs: Floats,
        out: Floats,
        row_scores: Floats | None = None,
    ) -> float: ...

class Softmax:
    def __init__(self, n_classes: int, held: int) -> None: ...

def fit_small(
    model: Likelihood | Link | Softmax,
    curvature: int,
    design: Design,
    picks: Indices,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    start: Floats,
    weighted_target: Floats | None,
    dispersion: tuple[float, float],
    tol: float,
    limit: int,
    vectors: Floats,
    matrices: Floats,
) -> list[tuple[float, float]]: ...
def ordinal_terms(
    link: Link, curvature: int, y: Floats, weights: Floats | None, eta: Floats, out: Floats
) -> None: ...
def interval_terms(
    link: Link,
    order: int,
    start: int,
    stop: int,
    y: Floats,
    weights: Floats | None,
    eta: Floats,
    log_gaps: Floats,
    out: Floats,
) -> None: ...
def link_values(link: Link, quantity: LinkQuantity, eta: Floats, out: Floats) -> None: ...
