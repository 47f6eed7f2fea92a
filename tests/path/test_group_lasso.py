"""`by_term=True`, against its optimality conditions and a plain solver on patsy's dense matrix."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orth
from scipy.special import expit, softmax

import glmnet_bridge as gb
from glmnet_bridge.penalties import GroupLasso
from glmnet_bridge.solvers.coordinate import GroupQuadratic


def table(n=400):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 3)) + rng.normal(size=(n, 1)), columns=list("abc"))
    data["g"] = rng.choice(list("pqrs"), n, p=[0.5, 0.3, 0.15, 0.05])
    data["h"] = rng.choice(list("uvw"), n)
    data["w"] = rng.uniform(0.5, 2, n)
    eta = np.sin(data.a) - 0.3 * data.b + 0.8 * (data.g == "q") * (1 + (data.h == "v"))
    data["real"] = eta + rng.normal(size=n)
    data["binary"] = (rng.random(n) < expit(eta)).astype(int)
    data["count"] = rng.poisson(np.exp(eta / 2)) * (rng.random(n) < expit(1 + data.c))
    data["kind"] = (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    data["share"] = rng.beta(8 * expit(eta), 8 * expit(-eta)).clip(1e-4, 1 - 1e-4)
    data["set"] = np.arange(n) // 4
    data["case"] = (data.real == data.groupby("set").real.transform("max")).astype(int)
    return data.assign(b=100 * data.b + 500)


DATA = table()
TERMS = "g * h + bs(a, 4) + b + g:b + c"
MEANS = {
    "gaussian": ("real", lambda eta: eta),
    "binomial": ("binary", expit),
    "poisson": ("count", np.exp),
    "multinomial": ("kind", lambda eta: softmax(eta, axis=1)),
}


class Problem:
    """The penalised problem in orthonormal columns, from singular value decompositions."""

    def __init__(self, terms, data, family, l1_ratio, factors):
        response, self.mean = MEANS[family]
        y = data[response].to_numpy()
        self.y = np.eye(3)[y] if family == "multinomial" else y[:, None]
        self.w = (data.w / data.w.sum()).to_numpy()[:, None]
        self.x = patsy.dmatrix(terms, data)
        slices = self.x.design_info.term_slices
        weighted = np.sqrt(self.w) * np.asarray(self.x)
        blocks = {}
        for term, own in slices.items():
            rest = weighted[:, own]
            margins = [
                weighted[:, at] for t, at in slices.items() if {*t.factors} < {*term.factors}
            ]
            if margins:
                spanned = orth(np.hstack(margins))
                rest = rest - spanned @ (spanned.T @ rest)
            blocks[term.name()] = orth(rest, 1e-8) / np.sqrt(self.w)
        self.z = np.hstack(list(blocks.values()))
        self.group = np.repeat(range(len(blocks)), [z.shape[1] for z in blocks.values()])
        factor = np.array([factors.get(name, 1.0) for name in blocks])
        factor[0] = 0
        widths = [at.stop - at.start for at in slices.values()]
        factor *= (sum(widths) - 1) / (factor @ widths)
        spread = np.sqrt(np.cov(y, aweights=data.w, ddof=0)) if family == "gaussian" else 1
        self.l1 = (l1_ratio * factor * np.sqrt(np.bincount(self.group)))[self.group, None]
        self.l2 = ((1 - l1_ratio) * factor / spread)[self.group, None]

    def norms(self, values):
        return np.sqrt(np.bincount(self.group, (values**2).sum(axis=1)))[self.group, None]

    def eta(self, params):
        return np.asarray(self.x) @ params.to_numpy().reshape(-1, self.x.shape[1]).T

    def pull(self, theta, lam):
        return self.z.T @ (self.w * (self.y - self.mean(self.z @ theta))) - lam * self.l2 * theta

    def breach(self, params, lam):
        return self.breach_at(np.linalg.lstsq(self.z, self.eta(params), rcond=None)[0], lam)

    def breach_at(self, theta, lam):
        pull = self.pull(theta, lam)
        size = self.norms(theta)
        if_zero = self.norms(pull) - lam * self.l1
        if_not = self.norms(pull - lam * self.l1 * theta / np.maximum(size, 1e-300))
        return np.where(size < 1e-10, if_zero, if_not).max()

    def solve(self, lam, step=0.15):
        """Return η by proximal gradient descent."""
        theta = np.zeros((self.z.shape[1], self.y.shape[1]))
        for _ in range(20_000):
            moved = theta + step * self.pull(theta, lam)
            moved *= np.maximum(1 - step * lam * self.l1 / np.maximum(self.norms(moved), 1e-300), 0)
            if np.abs(moved - theta).max() < 1e-11:
                return self.z @ moved
            theta = moved
        raise AssertionError("The reference solver did not converge.")


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize(
    ("l1_ratio", "factors"), [(1, {}), (0.4, {"g": 0, "bs(a, 4)": 3}), (0, {"c": 2})]
)
def test_the_path_is_optimal_and_matches_a_plain_solver(family, l1_ratio, factors):
    options = {"l1_ratio": l1_ratio, "penalty_factor": factors, "weights": "w", "n_lambdas": 15}
    formula = f"{MEANS[family][0]} ~ {TERMS}"
    path = gb.fit_path(formula, DATA, family=family, by_term=True, **options)
    problem = Problem(TERMS, DATA, family, l1_ratio, factors)
    assert path.converged
    assert max(problem.breach(row, lam) for lam, row in path.params.iterrows()) < 1e-6
    at = 3 if l1_ratio else 12
    found = problem.mean(problem.eta(path.params.iloc[at]))
    assert_allclose(found, problem.mean(problem.solve(path.lambdas[at])), atol=1e-5)


def test_terms_enter_whole_from_the_second_lambda():
    path = gb.fit_path("binary ~ g + h + bs(a, 4) + c", DATA, by_term=True)
    assert list(path.table["df"].iloc[:2] > 0) == [False, True]
    for term in ("g[", "h[", "bs("):
        entered = path.params.filter(like=term) != 0
        assert set(entered.sum(axis=1)) == {0, entered.shape[1]}
    assert "group lasso" in str(path.summary())


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("binary", {}),
        ("binary", {"link": "probit"}),
        ("kind", {"family": "multinomial"}),
        ("kind", {"family": "ordinal"}),
        ("count", {"family": "poisson", "zero": "~ {g} + c"}),
        ("share", {"family": "beta", "dispersion": "~ {g}"}),
    ],
)
def test_the_coding_changes_neither_the_fit_nor_its_cross_validation(response, options):
    data = DATA.assign(k=np.where(DATA.index == 7, "lone", DATA.h), fold=DATA.index % 3)
    codings = [
        {"g": "g", "k": "k", "a": "bs(a, 3)", "b": "b"},
        {"g": "C(g, Treatment('s'))", "k": "C(k, Sum)", "a": "poly(a, 3)", "b": "I(b / 9 - 4)"},
    ]
    paths = []
    for coding in codings:
        parts = {key: value.format(**coding) for key, value in options.items()}
        formula = response + " ~ {g} * {b} + {k} + {a}".format(**coding)
        fitting = {"lambdas": [0.4, 0.04, 0.005], "folds": "fold", "tol": 1e-15}
        paths.append(gb.fit_path(formula, data, by_term=True, **fitting, **parts))
    first, second = paths
    assert first.table["df"].iloc[0] < first.table["df"].iloc[-1]
    assert_allclose(first.table["cv_deviance"], second.table["cv_deviance"], rtol=1e-6)
    for lam in first.lambdas:
        assert_allclose(first.at(lam).predict(data), second.at(lam).predict(data), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("case ~ {} * h + a + strata(set)", "binomial"), ("Surv(share, binary) ~ {} * h + a", "cox")],
)
def test_a_relative_likelihood_does_not_depend_on_the_reference_level(formula, family):
    first, second = (
        gb.fit_path(formula.format(g), DATA, family=family, by_term=True, n_lambdas=8)
        for g in ("g", "C(g, Treatment('r'))")
    )
    assert_allclose(first.lambdas, second.lambdas)
    assert_allclose(first.table["deviance"], second.table["deviance"], rtol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "ordinal"])
def test_terms_of_one_column_get_the_lasso(family):
    formula = f"{'binary' if family == 'binomial' else 'kind'} ~ a + b + c + I(g == 'q')"
    grouped = gb.fit_path(formula, DATA, family=family, by_term=True, n_lambdas=10)
    plain = gb.fit_path(formula, DATA, family=family, n_lambdas=10)
    assert_allclose(grouped.params, plain.params, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_more_columns_than_rows(l1_ratio):
    rng = np.random.default_rng(1)
    wide = pd.DataFrame(rng.choice(list("pqrs"), (60, 100))).add_prefix("f")
    data = pd.concat([DATA.head(60), wide], axis=1)
    terms = " + ".join([*wide, "a", "b"])
    options = {"l1_ratio": l1_ratio, "weights": "w", "n_lambdas": 8}
    path = gb.fit_path(f"binary ~ {terms}", data, by_term=True, **options)
    problem = Problem(terms, data, "binomial", l1_ratio, {})
    for lam, row in path.params.iterrows():
        # With no interactions, each term's own columns give its part of η.
        slices = problem.x.design_info.term_slices.values()
        parts = [problem.x[:, at] @ row.to_numpy()[at] for at in slices]
        theta = np.zeros((len(problem.group), 1))
        theta[0] = problem.z[:, 0] * problem.w[:, 0] @ sum(parts)
        for number, part in enumerate(parts[1:], 1):
            own = problem.group == number
            theta[own] = problem.z[:, own].T @ (problem.w * part[:, None])
        assert problem.breach_at(theta, lam) < 1e-6


def test_a_term_that_is_left_out_stays_out_beside_its_interaction():
    factors = {"h": np.inf}
    path = gb.fit_path("binary ~ g * h", DATA, by_term=True, penalty_factor=factors, lambdas=0.001)
    params = path.at(0.001).params
    assert not params[["h[T.v]", "h[T.w]"]].any()
    assert params.filter(like=":").all()


def test_a_saved_path_is_still_grouped(tmp_path):
    path = gb.fit_path("binary ~ g + a", DATA, by_term=True, n_lambdas=5, folds=3)
    path.save(tmp_path / "path")
    loaded = gb.load(tmp_path / "path")
    assert_allclose(loaded.at(0.03, data=DATA).params, path.at(0.03).params)
    assert "group lasso" in str(loaded.at("min").summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower_limits": 0}, "within limits"),
        ({"standardize": False}, "would ignore standardize"),
        ({"penalty_factor": {"g[T.q]": 2}}, "share one penalty_factor"),
    ],
)
def test_arguments_about_single_coefficients_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit_path("binary ~ g + a", DATA, by_term=True, **options)


@pytest.mark.parametrize("size", [12, 240])
@pytest.mark.usefixtures("each_instruction_set")
def test_the_kernel_meets_the_optimality_conditions_on_correlated_columns(size):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(300, size)) + 5 * rng.normal(size=(300, 1))
    gram = x.T @ x
    score = x.T @ rng.normal(size=300)
    groups = rng.permutation(size) // 3
    ones = np.ones(size)
    penalty = GroupLasso(25 * ones, ones, -np.inf * ones, np.inf * ones, groups)
    found = GroupQuadratic(gram, groups).minimise(0 * ones, score, penalty, 1e-20, 0)
    pull = score - gram @ found.point - found.point
    lengths = np.sqrt(np.bincount(groups, found.point**2))[groups]
    entered = lengths > 0
    assert found.solved
    assert 0 < entered.sum() < size
    assert_allclose(pull[entered], 25 * found.point[entered] / lengths[entered], atol=1e-6)
    assert (np.bincount(groups, pull**2)[groups][~entered] <= 25**2).all()
    assert_allclose(penalty.value(found.point), penalty.change(0 * ones, found.point))
