"""A simulated book of policies, with claims, costs and lapses."""

import numpy as np
import pandas as pd
from scipy.special import expit


def policies(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    book = pd.DataFrame(
        {
            "age": rng.integers(18, 70, n),
            "x": rng.standard_normal(n),
            "area": rng.choice(["city", "rural", "town"], n),
            "zone": rng.integers(1, 4, n),
            "years": rng.uniform(0.1, 1, n),
            "discount": rng.choice([0.6, 0.8, 1.0], n, p=[0.6, 0.3, 0.1]),
            "copies": rng.integers(1, 4, n),
            "broker": rng.integers(30, size=n),
        },
        index=100 + 2 * np.arange(n),
    )
    book["score"] = book.x + (book.zone == 2) - 1.0
    book["status"] = np.where(rng.random(n) < expit(book.score), "bad", "good")
    book["claims"] = rng.poisson(book.years * np.exp(book.score / 2 + (book.age < 30) / 2))
    typical = 100 * np.exp((book.area == "city") / 2 + book.age / 100)
    book["cost"] = rng.gamma(2 * book.claims, typical / 2)
    book["average"] = book.cost / book.claims
    book["grade"] = pd.cut(
        book.x + rng.logistic(size=n), [-99, -1, 1, 99], labels=["low", "mid", "high"]
    )
    book["wins"] = rng.binomial(book.copies, expit(book.score))
    book["losses"] = book.copies - book.wins
    return book


BOOK = policies()
TRAIN, TEST = BOOK[:1000], BOOK[1000:]
