"""From a traced program to a schedule of kernels. Knows no device."""
