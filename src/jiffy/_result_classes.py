"""The classes of what functions return, where they have no public name. Each is pickled as `jiffy.pickling.Name`."""

# ruff: noqa: F401

from jiffy._engine.api.custom.custom_derivatives import CustomVJPPrimal
from jiffy._engine.core.tracing import SymbolicZero
from jiffy.experimental._dtypes import PrimalTangentDType
from jiffy.experimental.checkify._errors import DivisionByZeroError, FailedCheckError, NaNError, OOBError, Site
from jiffy.nn._quantising import BlockScaleConfig
from jiffy.numpy._array_api import ArrayNamespaceInfo
from jiffy.numpy._unique import UniqueAllResult, UniqueCountsResult, UniqueInverseResult
from jiffy.numpy._updates import IndexedArray, Indexer
from jiffy.numpy.linalg._decompositions import EighResult, EigResult, QRResult, SVDResult
from jiffy.numpy.linalg._determinants import SlogdetResult
from jiffy.random._implementations import PRNGImpl
from jiffy.scipy.stats._summaries import ModeResult
