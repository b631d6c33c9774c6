import scipy.linalg
from cupy._array import on_device


def solve_triangular(a, b, *, lower=False, overwrite_b=False):
    solve = on_device(scipy.linalg.solve_triangular, order="F")
    return solve(a, b, lower=lower, check_finite=False)
