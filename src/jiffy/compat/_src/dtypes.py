from numpy import dtype as DType

from jiffy._engine.base.dtypes import (
    ExtendedDType,
    canonicalize_dtype,
    extended,
    finfo,
    float0,
    iinfo,
    issubdtype,
    prng_key,
    result_type,
)
from jiffy._engine.base.errors import TypePromotionError
