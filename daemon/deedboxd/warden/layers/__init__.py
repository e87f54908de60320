"""Looks after the upper layers of overlays. The walls mount them (`walls.overlay`, `walls.warm_caches`).

Trusts: nothing in a layer, which runs fill.
Guarantees: it mounts nothing, and changes only layers and the folders that hold them.
"""
