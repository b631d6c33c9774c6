// Products with a sparse matrix: its rows' starts, their columns, and the values unless all are 1.

// out[q, r] += coef[key_r, q] . row r. Launch whole blocks, with a team for each q and row.
extern "C" __global__ void add_sparse_predictors(
    const i64* starts, const int* columns, const double* values, i64 rows, i64 width, i64 team,
    i64 targets, const i64* keys, const double* coef, double* out) {
    i64 place = thread_number() / team, member = threadIdx.x & (team - 1);
    i64 row = place % rows, q = least(place / rows, targets - 1);
    const double* mine = coef + ((keys ? keys[row] : 0) * targets + q) * width;
    double total = 0.0;
    for (i64 at = starts[row] + member; at < starts[row + 1]; at += team) {
        total = fma(mine[columns[at]], values ? values[at] : 1.0, total);
    }
    total = team_sum(total, team);
    if (!member && place < rows * targets) out[place] += total;
}
