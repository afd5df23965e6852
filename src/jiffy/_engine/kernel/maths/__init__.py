"""Elementary and special functions as branch-free expressions, for float32 and float64.

The elementary ones are within 4 ulps wherever operand and result are normal numbers. They convert between integers
and floats by adding a large constant, because most vector units have no quick 64-bit conversion or arithmetic shift.
"""
