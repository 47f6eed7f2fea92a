"""The covariance of the estimates, and the degrees of freedom that go with it."""
