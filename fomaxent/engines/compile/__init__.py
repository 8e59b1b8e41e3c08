"""The `compile` engine: junction-tree inference on ground problems of bounded treewidth, or with strong hard
constraints.

The elimination order, the clique tree, the semirings and decoding are shared. `sparse` has the tables that list only
their possible rows, and `dense` those that are full arrays.
"""
