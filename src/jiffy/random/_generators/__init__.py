"""The generators. A seed keeps its stream forever, so nothing here may change a bit.

Each has four functions, on typed keys of any shape, whose results have the keys' axes first:

    seeded(dtype, seeds)            a key for each integer
    draw_bits(keys, shape, dtype)   uniform values of an unsigned dtype
    draw_keys(keys, shape)          new keys
    folded(keys, counters)          a key for each key and uint32, which broadcast as an elementwise operation's do
"""
