"""Second names of functions, most of them the Array API's."""

from jiffy.numpy._arithmetic import absolute, conjugate, power, remainder, true_divide
from jiffy.numpy._bitwise import invert, left_shift, right_shift
from jiffy.numpy._elementary import arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, deg2rad, rad2deg
from jiffy.numpy._reductions import max, min
from jiffy.numpy._rounding import round

abs, conj, divide, mod, pow = absolute, conjugate, true_divide, remainder, power
acos, acosh, asin, asinh, atan, atan2, atanh = arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh
amax, amin, around, degrees, radians = max, min, round, rad2deg, deg2rad
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
