"""Where the options of mixed models still look for one function."""
