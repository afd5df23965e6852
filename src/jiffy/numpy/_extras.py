"""The parts of `jiffy.numpy` that load on first use, and the module that holds each name."""

_NAMES_BY_MODULE = {
    "_sorting": "sort argsort sort_complex lexsort partition argpartition",
    "_searching": "searchsorted digitize nonzero flatnonzero argwhere",
    "_unique": "unique unique_all unique_counts unique_inverse unique_values",
    "_sets": "isin intersect1d setdiff1d setxor1d union1d",
    "_quantiles": "quantile nanquantile percentile nanpercentile median nanmedian",
    "_histograms": "bincount histogram histogram2d histogramdd histogram_bin_edges",
    "_covariance": "cov corrcoef",
    "_polynomials": "poly polyadd polyder polydiv polyfit polyint polymul polysub polyval roots vander",
    "_windows": "bartlett blackman hamming hanning kaiser i0",
    "_padding": "pad",
    "_samples": "interp diff ediff1d gradient trapezoid unwrap convolve correlate",
    "_editing": "insert delete append resize trim_zeros block rot90",
    "_selecting": "select piecewise choose compress extract place put put_along_axis fill_diagonal",
    "_index_grids": "mgrid ogrid r_ c_ s_ index_exp ix_ indices",
    "_index_lists": (
        "diag_indices diag_indices_from mask_indices tril_indices tril_indices_from triu_indices triu_indices_from "
        "unravel_index ravel_multi_index"
    ),
    "_packing": "packbits unpackbits",
    "_mapping": "vectorize apply_along_axis apply_over_axes",
    "_files": "save savez load",
}

MODULE_OF: dict[str, str] = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
