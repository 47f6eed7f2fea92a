"""The Python code between a formula's operators: which names are columns, and which are not."""

import ast
import keyword
import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple, TypeVar

from glmnet_bridge.errors import FormulaError, listed, suggestion
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.syntax.operators import QUOTED
from glmnet_bridge.formula.syntax.smooth_calls import split_call

# Tables and edges among the arguments are not columns, even when they are as long as the data.
_LOOK_UPS = ("map", "isin", "replace")
_DATA_ARGUMENTS = dict.fromkeys(["C", "bs", "cr", "cc", "ns", "pd.cut", "np.isin", "np.interp"], 1)
GAP_FUNCTIONS = frozenset(
    ["fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num", "ffill", "bfill"]
)
Node = TypeVar("Node", bound=ast.AST)


class Expression(NamedTuple):
    """One factor of a formula, with its columns found."""

    name: str
    code: str  # every column is spelt Q('name'), and an outer C() or offset() is taken off
    columns: tuple[str, ...]
    bare: bool = False  # the code is one column and nothing else
    wrapper: str | None = None  # "C", "offset" or, until a plan takes it apart, "s"
    options: str | None = None  # the call of C(), with None for its data, or that of s() without

    @property
    def lumps(self) -> bool:
        """Whether the expression is lump() of a column, whose values then count as labels."""
        return len(self.columns) == 1 and self.code.startswith("lump(Q(")

    @property
    def coarsening(self) -> str | None:
        """The name of band or lump, if that function makes the whole expression from one column."""
        if len(self.columns) != 1 or not self.code.startswith(("band(", "lump(")):
            return None
        match ast.parse(self.code, mode="eval").body:
            case ast.Call(ast.Name("lump")):
                return "lump"
            # The labels of band(log(x)) would be misread as values of x.
            case ast.Call(ast.Name("band"), [argument, *_]) if column_of(argument):
                return "band"
        return None


class Uses(NamedTuple):
    """The names in an expression that are not columns, by how they are used."""

    called: set[str]
    values: set[str]
    options: set[str]  # keyword arguments and the like, which are never taken for columns


def bare_column(column: str) -> Expression:
    return Expression(column, f"Q({column!r})", (column,), bare=True)


def column_of(node: ast.AST) -> str | None:
    """Return the name in ``Q('name')``, or None if the node is anything else."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str() | int() as name)], []):
            return str(name)
    return None


def columns_in(node: ast.AST) -> tuple[str, ...]:
    names = (column_of(part) for part in ast.walk(node))
    return tuple(dict.fromkeys(name for name in names if name is not None))


def dotted_name(node: ast.AST) -> str | None:
    """Return "a.b.c" for a chain of attributes that starts at a name, else None."""
    if isinstance(node, ast.Attribute):
        base = dotted_name(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def unknown_column(name: str, columns: Collection[str]) -> str:
    close = suggestion(name, columns)
    if close and not close.split("'", 1)[-1].removesuffix("'?").isidentifier():
        close += " Put such a name in `backticks`."
    if not close and len(columns) == 1:
        close = (
            f" Their only column is {str(*columns)[:60]!r}: check read_csv's sep= and skiprows=."
        )
    elif not close:
        close = f" They have {listed(columns)}."
    return f"The data have no column {name!r}.{close}"


class _FindColumns(ast.NodeTransformer):
    """Spells each column as Q('name'), and notes the other names."""

    def __init__(self, tree: ast.AST, columns: Collection[str], uses: Uses) -> None:
        self._columns = columns
        self._uses = uses
        self._in_option = False
        self._local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def _column(self, name: str) -> ast.expr:
        if name not in self._columns:
            raise FormulaError(unknown_column(name, self._columns))
        return ast.Call(ast.Name("Q", ast.Load()), [ast.Constant(name)], [])

    def _option(self, node: Node) -> Node:
        before = self._in_option
        self._in_option = True
        visited = self.visit(node)
        self._in_option = before
        return visited

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.slice = self.visit(node.slice)
        node.value = self._option(node.value) if columns_in(node.slice) else self.visit(node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._local:
            return node
        if node.id in self._columns and not (self._in_option and node.id in _patsy.CONTRASTS):
            return self._column(node.id)
        (self._uses.options if self._in_option else self._uses.values).add(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (name := dotted_name(node)) and name in self._columns:  # Sepal.Length
            return self._column(name)
        if isinstance(node.value, ast.Name) and node.value.id in ("np", "pd"):
            self._uses.options.add(node.value.id)
            return node
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            power = ast.unparse(node).replace(" ^ ", "**")
            raise FormulaError(
                f"In Python '^' is exclusive or. For a power, write I({power}); "
                "for exclusive or, use '!='."
            )
        return self.generic_visit(node)

    def _lacks_brackets(self, node: ast.Compare) -> bool:
        """Whether '&' or '|' has taken a side of what reads as a comparison of rows."""
        left = node.left
        *between, right = node.comparators
        if between:
            return any(map(_is_logical, between))
        nearest = [left, right]
        # A side in brackets starts after the comparison does, or ends before it.
        while _is_logical(nearest[0]) and left.col_offset == node.col_offset:
            nearest[0] = nearest[0].right  # type: ignore[attr-defined]
        while _is_logical(nearest[1]) and right.end_col_offset == node.end_col_offset:
            nearest[1] = nearest[1].left  # type: ignore[attr-defined]
        # In k & 4 == 4, the other reading compares two constants, so it was not meant.
        return nearest != [left, right] and any(map(self._varies, nearest))

    def _varies(self, node: ast.AST) -> bool:
        names = {dotted_name(part) or "" for part in ast.walk(node)}
        return any(name == "Q" or name in self._columns or name in self._local for name in names)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if self._lacks_brackets(node):
            raise FormulaError(
                "In Python '&' and '|' come before comparisons. Put each condition in brackets, "
                "as in I((x > 1) & (x < 4))."
            )
        self.generic_visit(node)
        whole = any(isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot) for op in node.ops)
        if whole and any(map(column_of, (node.left, *node.comparators))):
            raise FormulaError(
                "'in' and 'is' give one answer for a whole column. For one in each row, write "
                "x.isin([a, b]), x.str.contains('a') or I(x == a)."
            )
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = dotted_name(node.func)
        if function == "Q":
            if (name := column_of(node)) is None:
                raise FormulaError("Q() takes a column's name in quotes: Q('my column').")
            return self._column(name)
        if function == "offset":
            raise FormulaError("offset() takes one argument and must be a term of its own.")
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        elif node.func.id not in self._local:
            self._uses.called.add(node.func.id)
        n_data = _DATA_ARGUMENTS.get(function or "", len(node.args))
        if getattr(node.func, "attr", None) in _LOOK_UPS and function != "np.isin":
            n_data = 0
        data = [self.visit(argument) for argument in node.args[:n_data]]
        node.args = data + [self._option(argument) for argument in node.args[n_data:]]
        node.keywords = list(map(self._option, node.keywords))
        _refuse_gap_filling(node)
        return node


def _is_logical(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _refuse_gap_filling(call: ast.Call) -> None:
    if isinstance(call.func, ast.Attribute) and call.func.attr in GAP_FUNCTIONS:
        for operand in (call.func.value, *call.args[:1]):
            if (name := column_of(operand)) is not None:
                raise FormulaError(
                    f"Rows where {name!r} is missing are dropped before any term is computed, so "
                    f"{call.func.attr}() would never see them. Make this column in the data."
                )


def _spaced_as_patsy(text: str) -> str:
    """Space the code as patsy does in coefficient names, leaving backticks as they are."""
    quoted: list[str] = []

    def hide(match: re.Match[str]) -> str:
        quoted.append(match.group())
        return "''"

    spaced = _patsy.normalize_token_spacing(" ".join(re.sub(QUOTED, hide, text).split()))
    return re.sub("''", lambda _: quoted.pop(0), spaced)


def _parse(text: str, columns: Collection[str]) -> ast.expr:
    def unquote(match: re.Match[str]) -> str:
        piece = match.group()
        return f"Q({piece[1:-1]!r})" if piece[0] == "`" else piece

    try:
        return ast.parse(re.sub(QUOTED, unquote, text).replace("\n", " "), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormulaError(
            f"{text!r} is neither a column nor Python code.{suggestion(text, columns)} Join terms "
            "with '+', and put a name that holds spaces or symbols in `backticks`."
        ) from None


def _read_smooth(text: str, call: ast.Call, finder: _FindColumns, uses: Uses) -> Expression:
    inputs, by, options = split_call(call)
    keywords = [] if by is None else [ast.keyword("by", finder.visit(by))]
    data = ast.Call(call.func, list(map(finder.visit, inputs)), keywords)
    named = (node for option in options for node in ast.walk(option))
    uses.options.update(node.id for node in named if isinstance(node, ast.Name))
    rest = ast.unparse(ast.Call(call.func, [], options))
    return Expression(_spaced_as_patsy(text), ast.unparse(data), columns_in(data), False, "s", rest)


def smooth_arguments(
    smooth: Expression, columns: Collection[str], uses: Uses
) -> tuple[list[Expression], Expression | None]:
    """Return the variables of a call of s() and its by=, as factors."""
    read = partial(read_argument, columns=columns, uses=uses)
    inputs, by, _ = split_call(ast.parse(smooth.code, mode="eval").body)  # type: ignore[arg-type]
    return list(map(read, inputs)), None if by is None else read(by)


def read_argument(node: ast.expr, columns: Collection[str], uses: Uses) -> Expression:
    """Return an argument of a call, whose columns are found already, as a factor of its own."""
    if (column := column_of(node)) is not None:
        return bare_column(column)
    plain = re.sub(r"\bQ\('([^\W\d]\w*)'\)", _unquoted, ast.unparse(node))
    return read_expression(plain, columns, uses)


def _unquoted(column: re.Match[str]) -> str:
    return column[0] if keyword.iskeyword(column[1]) else column[1]


def read_expression(
    text: str, columns: Collection[str], uses: Uses, smooths: bool = False
) -> Expression:
    """Read one factor's code, adding the names that are not columns to `uses`.

    Unless `smooths`, s is a function like any other.
    """
    if text in columns and "(" not in text:
        return bare_column(text)
    if text[0] == text[-1] == "`" and text[1:-1] in columns:
        return bare_column(text[1:-1])
    tree = _parse(text, columns)
    finder = _FindColumns(tree, columns, uses)
    wrapper = options = None
    match tree:
        case ast.BinOp(op=ast.BitOr()):
            raise FormulaError(
                "A random effect goes in brackets on the right of the '~', as in (1 | group). "
                "For fixed effects, pass absorb='group'. For a logical or, wrap the term in I()."
            )
        case ast.Tuple():
            raise FormulaError("Join terms with '+', not with commas.")
        case ast.Call(ast.Name("s")) if smooths:
            return _read_smooth(text, tree, finder, uses)
        case ast.Call(ast.Name("offset"), [inner], []):
            wrapper = "offset"
            tree = finder.visit(inner)
        case _:
            tree = finder.visit(tree)
    used = columns_in(tree)
    match tree:
        case ast.Call(ast.Name("C"), [inner, *rest], keywords) if wrapper is None:
            if rest or keywords:
                options = ast.unparse(ast.Call(tree.func, [ast.Constant(None), *rest], keywords))
            wrapper = "C"
            tree = inner
    bare = column_of(tree) is not None and len(used) == 1
    return Expression(_spaced_as_patsy(text), ast.unparse(tree), used, bare, wrapper, options)
