// Piecewise polynomials, such as the columns of a spline. Launch a thread for each row.
extern "C" __global__ void piecewise(
    const double* x, i64 rows, const double* breaks, i64 count, const double* coef, i64 columns,
    i64 powers, double* out) {
    i64 row = thread_number(), piece = 0;
    if (row >= rows) return;
    double at = x[row];
    for (i64 k = 0; k < count; k++) piece += breaks[k] <= at;
    double step = at - breaks[piece ? piece - 1 : 0];
    for (i64 j = 0; j < columns; j++) {
        const double* mine = coef + (piece * columns + j) * powers;
        double value = mine[powers - 1];
        for (i64 p = powers - 2; p >= 0; p--) value = fma(value, step, mine[p]);
        out[j * rows + row] = value;
    }
}
