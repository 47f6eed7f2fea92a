"""The attributes and methods of `Results`, grouped by task. None holds any state of its own."""
