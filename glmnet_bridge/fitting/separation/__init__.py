"""Separation: a direction d in which the likelihood of β + td rises for ever as t grows.

The maximum likelihood estimate is then infinite. `resolve` is the entry point. It finds d with
`means` for a family of one mean, or with `classes` for a multinomial, and fits the rows that d
leaves. `drift` serves the other families. `masking` meets outlying rows that only look separated,
and `extremes` says which new rows have no determined prediction.
"""
