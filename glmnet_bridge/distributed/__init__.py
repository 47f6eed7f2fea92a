"""Fits of Dask frames. Workers return sums over their partitions, so no solver knows of them."""

from glmnet_bridge.errors import DataError

#: How the refusal of something on a Dask frame goes on, after naming it.
IN_ONE_PLACE = (
    "needs the rows in one place, and a Dask frame is never collected for you. "
    "Use a sample that fits in memory, such as frame.sample(frac=0.01).compute()."
)


def is_dask_frame(data: object) -> bool:
    """Return whether `data` is a Dask frame, without importing Dask."""
    kind = type(data)
    return kind.__name__ == "DataFrame" and kind.__module__.startswith("dask")


def needs_memory(what: str) -> DataError:
    """Return the error for something that cannot be done on a Dask frame."""
    return DataError(f"{what} {IN_ONE_PLACE}")
