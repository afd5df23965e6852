from numpy import dtype as DType

from jiffy._engine.core.dtypes import (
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
from jiffy._engine.core.errors import TypePromotionError
