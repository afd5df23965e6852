"""Sparse matrices times dense ones. The trip counts of their loops are data, which no kernel form can say.

Each index is tested before it is used, so no input can reach outside an array. Each row of a result is summed by one
thread, in an order that its entries decide, so the threads change no bit of it. Runs of float32 terms are short, and
are added up in float64.
"""
