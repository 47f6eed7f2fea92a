"""The `save` method, which every kind of result has."""

import os


class Savable:
    """Results whose class is in `storage.registry`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with no pickle and no training rows in it, for `glmnet_bridge.load`.

        A file already at `path` is replaced only once the new one is whole.

        Examples
        --------
        >>> import tempfile
        >>> import glmnet_bridge as gb
        >>> fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/risk.gb")
        ...     gb.load(f"{folder}/risk.gb").params.equals(fit.params)
        True
        """
        from glmnet_bridge.storage.files import save

        save(self, path)
