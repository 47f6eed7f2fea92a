"""What to write in place of R's functions, constants and operators."""

import re
from collections.abc import Collection

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.syntax.operators import QUOTED, error_at

_IN_THE_DATA = "it as a column of the data"
FUNCTIONS = {
    "factor": "C(x)",
    "ordered": "C(x, Poly)",
    "relevel": "C(x, Treatment('level'))",
    "interaction": "C(a):C(b)",
    "rcs": "ns(x, 4)",
    "ti": "s(x) + s(z) + s(x, z), whose last term is then the interaction alone",
    "t2": "s(x, z)",
    "lo": "s(x)",
    "pspline": "s(x)",
    "frailty": "(1 | g)",
    "cluster": "cluster='g' as an argument, beside the formula",
    "tt": "a row for each period, with Surv(start, stop, event) and the term as a column",
    "ifelse": "np.where(condition, a, b)",
    "cut": "band(x, edges, right=True)",
    "fct_lump": "lump(g, min_count=50)",
    "fct_lump_min": "lump(g, min_count=50)",
    "findInterval": "np.digitize(x, edges)",
    "c": "a list, [a, b]",
    "seq": "np.arange(start, stop, step)",
    "ln": "log(x)",
    "pmin": "np.minimum(a, b)",
    "pmax": "np.maximum(a, b)",
    "ceiling": "np.ceil(x)",
    "sd": "x.std()",
    "qlogis": "I(log(p / (1 - p)))",
    "plogis": "I(1 / (1 + exp(-x)))",
    "xor": "I(a != b)",
    "nchar": "x.str.len()",
    "substr": "x.str.slice(start, stop), which counts from 0",
    "tolower": "x.str.lower()",
    "toupper": "x.str.upper()",
    "grepl": "x.str.contains('pattern')",
    "difftime": "I(later - earlier), which is in days",
}
CONSTANTS = {"TRUE": "True", "FALSE": "False", "Inf": "np.inf", "NULL": "None", "pi": "np.pi"}
CONSTANTS |= {"T": "True", "F": "False", "NA": "np.nan"}
_SYNTAX = {
    r"\bas\.(?:factor|character)(?=\s*\()": "C(x)",
    r"\bas\.ordered(?=\s*\()": FUNCTIONS["ordered"],
    r"\bas\.(?:numeric|double)(?=\s*\()": "x.astype(float), or pd.to_numeric(x) for text",
    r"\bas\.integer(?=\s*\()": "x.astype(int)",
    r"\bas\.logical(?=\s*\()": "I(x != 0)",
    r"\bas\.(?:Date|POSIX[cl]t)(?=\s*\()": "pd.to_datetime(x)",
    r"\bis\.na(?=\s*\()": f"{_IN_THE_DATA}, with x.isna(): rows with missing values are dropped",
    r"\bcontr\.\w+": "C(x, Sum), or Treatment, Helmert or Poly",
    r"%in%": "x.isin([a, b]), or a/b for b nested in a",
    r"%/%": "I(a // b)",
    r"%%": "I(a % b)",
    r"%\*%": "I(a @ b)",
    r"&&": "I((a) & (b))",
    r"\|\|": "I((a) | (b))",
    r"!(?!=)": "I(~(condition))",
    r"\b\w+::(?=\w)": "the function alone, as in ns(x, 4)",
    r"\b\w+\$(?=\w)": "the column's name alone, and pass its table as data=",
}


def explain_syntax(formula: str, columns: Collection[str]) -> FormulaError | None:
    """Return an error for the first piece of R in a formula that could not be read, if any."""
    bare = re.sub(QUOTED, lambda quoted: " " * len(quoted.group()), formula)
    found = [
        (match.span(), way_out)
        for pattern, way_out in _SYNTAX.items()
        if (match := re.search(pattern, bare)) and not any(match.group() in n for n in columns)
    ]
    if not found:
        return None
    (start, stop), way_out = min(found)
    return error_at(formula, start, stop, f"{formula[start:stop]!r} is R's. Write {way_out}.")
