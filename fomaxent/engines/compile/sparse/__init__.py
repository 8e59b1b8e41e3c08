"""The sparse junction tree, whose tables list only the rows that the facts allow.

Its stages are the circuit, factorisation (scopes and running sums), the elimination order, the junction tree (joins of
sparse tables), its layers, and calibration.
"""
