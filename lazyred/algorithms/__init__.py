"""Reductions as users know them, each made of one or more passes of the engine.

`axis` is the reduced one: ROW, COLUMN, or PAIR for both. Results have the shape
(*batch, kept, width), or over both axes (*batch, width).
"""
