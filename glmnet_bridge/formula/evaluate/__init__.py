"""Running the Python code between a formula's operators.

`namespace` finds what each name means. `program` rewrites a term's code so that its operations pass
through `operations`, and its `transforms` learn from the training rows. `evaluation` runs the
result on rows, always through `gate`, which holds the code of a saved model to `safety`'s list.
"""
