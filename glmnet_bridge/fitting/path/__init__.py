"""Following an elastic-net path: working sets, screening and cross-validation."""
