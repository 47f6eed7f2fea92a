"""The limit on a model of classes, whose coefficients outnumber its columns."""

from glmnet_bridge.errors import DataError
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.frame import MAX_COLUMNS


def check_class_coefficients(spec: DesignSpec, most: int = MAX_COLUMNS) -> None:
    """Refuse more than `most` coefficients over all the classes but the reference."""
    n_classes, width = len(spec.classes or ()), len(spec.column_names)
    if (n_classes - 1) * width > most:
        raise DataError(
            f"{n_classes:,} classes of {spec.response_name!r} and {width:,} columns make "
            f"{(n_classes - 1) * width:,} coefficients, over the limit of {most:,}. "
            "Merge rare classes, or use fewer terms."
        )
