/* The factor across ranks, against dense arithmetic and the bits of one process. It runs on any number of ranks. */
#include "../support.h"

#include <mpi.h>
#include <stdio.h>

enum { COLUMNS = 3 };

#define INVALID(call, words) FAILS(call, CHOLLA_INVALID_ARGUMENT, words)
/* The wrong value on the last rank, and the right one on the others. */
#define LAST(wrong, right) (rank == size - 1 ? (wrong) : (right))

static int rank, size, first, count;
static cholla_mpi_comm *ranks;
static sparse whole, own;

/* Rank 1 has no rows, unless it is the last. */
static int first_row(int of) { return of == size ? N : (of == 2 ? 1 : of) * N / size; }

static size_t bytes(cholla_scalar scalar) {
  return scalar == CHOLLA_FLOAT ? 4 : scalar == CHOLLA_COMPLEX_DOUBLE ? 16 : 8;
}

/* Sets `whole` to the matrix, and `own` to this rank's rows of it. */
static void distribute(const dense *a, cholla_scalar scalar, cholla_index index, part kept) {
  dense shifted = {{{0}}};
  compress(&whole, a, scalar, index, CHOLLA_ROWS, kept);
  for (int at = 0; at < whole.stored; at++) {
    const int i = whole.row[at], j = whole.column[at];
    if (i >= first && i < first + count) shifted.at[i - first][j] = a->at[i][j];
  }
  compress(&own, &shifted, scalar, index, CHOLLA_ROWS, BOTH);
}

static void right_sides(cholla_scalar scalar, void *b, int from, int rows) {
  for (int j = 0; j < COLUMNS; j++) {
    for (int i = 0; i < rows; i++) put(scalar, b, i + j * LD, some(scalar, from + i + 5 * j));
  }
}

static void check_solution(const dense *a, cholla_scalar scalar, const void *x) {
  double log_det;
  const dense inverse = invert(*a, &log_det);
  for (int j = 0; j < COLUMNS; j++) {
    for (int i = 0; i < count; i++) {
      number sum = 0;
      for (int k = 0; k < N; k++) sum += inverse.at[first + i][k] * some(scalar, k + 5 * j);
      CHECK(near(scalar, get(scalar, x, i + j * LD), sum));
    }
  }
}

static void check_factor(const cholla_mpi_factor *factor, const dense *a, cholla_scalar scalar) {
  number b[LD * COLUMNS + 1], x[LD * COLUMNS];
  double found, expected;
  right_sides(scalar, b, first, count);
  OK(cholla_mpi_factor_solve(factor, scalar, COLUMNS, b, LD, x, LD));
  check_solution(a, scalar, x);
  /* One rank solves in place, or into an array that overlaps B, while the others do not. */
  for (size_t shift = 0; shift < 2; shift++) {
    void *target = LAST((void *)((char *)b + shift * bytes(scalar)), (void *)x);
    right_sides(scalar, b, first, count);
    memset(x, 0, sizeof x);
    OK(cholla_mpi_factor_solve(factor, scalar, COLUMNS, b, LD, target, LD));
    check_solution(a, scalar, target);
  }
  invert(*a, &expected);
  CHECK(cholla_mpi_factor_log_det(factor, &found) == CHOLLA_OK && near(scalar, found, expected));
}

static void cholesky(cholla_scalar scalar, cholla_index index, part kept) {
  dense a = model(scalar, 0);
  cholla_mpi_analysis *analysis;
  cholla_mpi_factor *factor;
  cholla_analysis *single_analysis;
  cholla_factor *single;
  number x[LD * COLUMNS], y[LD * COLUMNS];
  int64_t found, expected;
  double flops[2];
  distribute(&a, scalar, index, kept);
  OK(cholla_mpi_analysis_new(ranks, NULL, count, &own.view, &analysis));
  OK(cholla_mpi_cholesky_new(analysis, &own.view, &factor));
  check_factor(factor, &a, scalar);

  OK(cholla_analysis_new(NULL, &whole.view, &single_analysis));
  OK(cholla_cholesky_new(single_analysis, &whole.view, &single));
  CHECK(!cholla_mpi_analysis_nnz_l(analysis, &found) && !cholla_analysis_nnz_l(single_analysis, &expected));
  CHECK(!cholla_mpi_analysis_flops(analysis, flops) && !cholla_analysis_flops(single_analysis, flops + 1));
  CHECK(found == expected && flops[0] == flops[1]);
  OK(cholla_mpi_analysis_rank_factor_bytes(analysis, scalar, &found));
  CHECK(found * size >= expected * (int64_t)bytes(scalar));
  right_sides(scalar, x, first, count);
  right_sides(scalar, y, 0, N);
  OK(cholla_mpi_factor_solve(factor, scalar, COLUMNS, x, LD, x, LD));
  OK(cholla_factor_solve(single, scalar, COLUMNS, y, LD, y, LD));
  for (int j = 0; j < COLUMNS; j++) {
    for (int i = 0; i < count; i++) CHECK(get(scalar, x, i + j * LD) == get(scalar, y, first + i + j * LD));
  }
  cholla_factor_free(single);
  cholla_analysis_free(single_analysis);
  cholla_mpi_analysis_free(analysis);

  a.at[0][0] += 1;
  distribute(&a, scalar, index, kept);
  OK(cholla_mpi_factor_refactor(factor, &own.view));
  check_factor(factor, &a, scalar);
  a.at[N - 1][N - 1] += 2;
  distribute(&a, scalar, index, kept);
  OK(cholla_mpi_factor_refactor_values(factor, scalar, own.stored, own.values));
  check_factor(factor, &a, scalar);
  cholla_mpi_factor_free(factor);
}

static void ldlt(cholla_scalar scalar) {
  enum { NEGATIVE = 7 };
  const dense a = model(scalar, NEGATIVE);
  dense shifted = a;
  cholla_options *options;
  cholla_mpi_analysis *analysis;
  cholla_mpi_factor *factor;
  int8_t signs[N];
  double shifts[N];
  number x[LD * COLUMNS];
  int64_t positive, negative, perturbed;
  for (int i = 0; i < N; i++) {
    signs[i] = i < N - NEGATIVE ? 1 : -1;
    shifts[i] = signs[i] * (1 + i % 2) / 64.0;
    shifted.at[i][i] += shifts[i];
  }
  distribute(&a, scalar, CHOLLA_INT64, UPPER);
  OK(cholla_options_new(&options));
  OK(cholla_mpi_analysis_new(ranks, options, count, &own.view, &analysis));
  INVALID(cholla_mpi_ldlt_new(options, analysis, &own.view, &factor), "across ranks");
  OK(cholla_options_set_signs(options, count, signs + first));
  OK(cholla_mpi_ldlt_new(options, analysis, &own.view, &factor));
  check_factor(factor, &a, scalar);
  CHECK(cholla_mpi_factor_inertia(factor, &positive, &negative) == CHOLLA_OK);
  CHECK(positive == N - NEGATIVE && negative == NEGATIVE);
  CHECK(cholla_mpi_factor_perturbed_pivots(factor, &perturbed) == CHOLLA_OK && perturbed == 0);

  INVALID(cholla_mpi_ldlt_refactor_shifted(factor, &own.view, LAST(NULL, shifts + first)), "`shifts` is null");
  OK(cholla_mpi_ldlt_refactor_shifted(factor, &own.view, shifts + first));
  check_factor(factor, &shifted, scalar);
  right_sides(scalar, x, first, count);
  OK(cholla_mpi_factor_solve_refined(factor, &own.view, COLUMNS, x, LD, x, LD));
  check_solution(&a, scalar, x);

  shifted.at[0][0] *= -1;
  distribute(&shifted, scalar, CHOLLA_INT64, UPPER);
  OK(cholla_mpi_factor_refactor(factor, &own.view));
  CHECK(cholla_mpi_factor_perturbed_pivots(factor, &perturbed) == CHOLLA_OK && perturbed == 1);
  cholla_mpi_factor_free(factor);
  cholla_mpi_analysis_free(analysis);
  cholla_options_free(options);
}

/* A fault on the last rank alone gives every rank its status and its message. */
static void errors(void) {
  const cholla_scalar D = CHOLLA_DOUBLE;
  const dense good = model(D, 0);
  dense bad = good;
  cholla_mpi_analysis *analysis, *no_analysis;
  cholla_mpi_factor *factor, *none;
  cholla_matrix changed;
  double b[LD * COLUMNS], x[LD * COLUMNS];
  distribute(&good, D, CHOLLA_INT32, BOTH);
  const cholla_matrix *a = &own.view;
  right_sides(D, b, first, count);

  INVALID(cholla_mpi_analysis_new(ranks, NULL, count, LAST(NULL, a), &no_analysis), "`a` is null");
  CHECK(!no_analysis);
  INVALID(cholla_mpi_analysis_new(ranks, NULL, count, a, LAST(NULL, &no_analysis)), "`analysis` is null");
  INVALID(cholla_mpi_analysis_new(ranks, NULL, LAST(-1, count), a, &no_analysis), "`rows` is negative");
  INVALID(cholla_mpi_analysis_new(ranks, NULL, LAST(N + 1, count), a, &no_analysis), "has 25 rows");
  INVALID(cholla_mpi_analysis_new(ranks, NULL, LAST(count - 1, count), a, &no_analysis), "square");
  changed = *a, changed.layout = CHOLLA_COLUMNS;
  INVALID(cholla_mpi_analysis_new(ranks, NULL, count, LAST(&changed, a), &no_analysis), "CHOLLA_ROWS");
  OK(cholla_mpi_analysis_new(ranks, NULL, count, a, &analysis));

  INVALID(cholla_mpi_cholesky_new(analysis, LAST(NULL, a), &none), "`a` is null");
  CHECK(!none);
  INVALID(cholla_mpi_cholesky_new(analysis, a, LAST(NULL, &none)), "`factor` is null");
  changed = *a, changed.scalar = 7;
  INVALID(cholla_mpi_cholesky_new(analysis, LAST(&changed, a), &none), "`scalar` is 7");
  changed.scalar = CHOLLA_COMPLEX_FLOAT;
  if (size > 1) INVALID(cholla_mpi_cholesky_new(analysis, LAST(&changed, a), &none), "scalar type");
  OK(cholla_mpi_cholesky_new(analysis, a, &factor));

  INVALID(cholla_mpi_factor_refactor(factor, LAST(&changed, a)), "must be CHOLLA_DOUBLE");
  INVALID(cholla_mpi_factor_refactor_values(factor, D, own.stored, LAST(NULL, a->values)), "`values` is null");
  INVALID(cholla_mpi_factor_refactor_values(factor, D, LAST(1, own.stored), a->values), "values");
  OK(cholla_mpi_factor_refactor(factor, a));
  INVALID(cholla_mpi_ldlt_refactor_shifted(factor, a, b), "shifts");
  INVALID(cholla_mpi_factor_solve(factor, LAST(CHOLLA_FLOAT, D), 1, b, LD, x, LD), "must be CHOLLA_DOUBLE");
  INVALID(cholla_mpi_factor_solve(factor, D, 1, LAST(NULL, b), LD, x, LD), "`b` is null");
  INVALID(cholla_mpi_factor_solve(factor, D, 1, b, LD, LAST(NULL, x), LD), "`x` is null");
  INVALID(cholla_mpi_factor_solve(factor, D, 1, b, LD, x, LAST(1, LD)), "`ldx` is 1");
  if (size > 1) INVALID(cholla_mpi_factor_solve(factor, D, LAST(2, 1), b, LD, x, LD), "columns");
  INVALID(cholla_mpi_factor_solve_refined(factor, a, 1, b, LD, LAST(NULL, x), LD), "`x` is null");
  if (rank == size - 1) b[count - 1] = NAN;
  FAILS(cholla_mpi_factor_solve(factor, D, 1, b, LD, x, LD), CHOLLA_NOT_FINITE, "");
  CHECK(cholla_error_row() == N - 1);
  check_factor(factor, &good, D);

  bad.at[N - 1][N - 1] = -1;
  distribute(&bad, D, CHOLLA_INT32, BOTH);
  FAILS(cholla_mpi_factor_refactor(factor, a), CHOLLA_NOT_POSITIVE_DEFINITE, "row 24");
  CHECK(cholla_error_row() == N - 1);
  right_sides(D, b, first, count);
  FAILS(cholla_mpi_factor_solve(factor, D, 1, b, LD, x, LD), CHOLLA_INVALID_FACTOR, "");
  bad = good, bad.at[N - 1][N - 6] += 0.25;
  distribute(&bad, D, CHOLLA_INT32, BOTH);
  FAILS(cholla_mpi_factor_refactor(factor, a), CHOLLA_NOT_SYMMETRIC, "");
  distribute(&good, D, CHOLLA_INT32, BOTH);
  OK(cholla_mpi_factor_refactor(factor, a));
  check_factor(factor, &good, D);
  cholla_mpi_factor_free(factor);
  cholla_mpi_analysis_free(analysis);
}

int main(int argc, char **argv) {
  MPI_Comm reversed;
  int64_t threads, sent, all_sent;
  FAILS(cholla_mpi_comm_new((uintptr_t)MPI_COMM_WORLD, &ranks), CHOLLA_MPI_ERROR, "not been initialized");
  MPI_Init(&argc, &argv);
  FAILS(cholla_mpi_comm_new((uintptr_t)MPI_COMM_NULL, &ranks), CHOLLA_MPI_ERROR, "null");
  /* The ranks follow the communicator that is given, and not the world. */
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  MPI_Comm_rank(reversed, &rank);
  MPI_Comm_size(reversed, &size);
  first = first_row(rank), count = first_row(rank + 1) - first;
  INVALID(cholla_mpi_comm_new((uintptr_t)reversed, LAST(NULL, &ranks)), "`ranks` is null");
  OK(cholla_mpi_comm_new((uintptr_t)reversed, &ranks));
  MPI_Comm_free(&reversed);
  CHECK(cholla_mpi_comm_threads(ranks, &threads) == CHOLLA_OK && threads >= 1);
  CHECK(cholla_mpi_default_threads(&threads) == CHOLLA_OK && threads >= 1);

  for (cholla_scalar scalar = CHOLLA_FLOAT; scalar <= CHOLLA_COMPLEX_DOUBLE; scalar++) {
    for (part kept = LOWER; kept <= BOTH; kept++) cholesky(scalar, kept % 2 ? CHOLLA_INT32 : CHOLLA_INT64, kept);
    ldlt(scalar);
  }
  errors();

  OK(cholla_mpi_comm_sent_bytes(ranks, &sent));
  MPI_Allreduce(&sent, &all_sent, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  CHECK((all_sent > 0) == (size > 1));
  cholla_mpi_comm_free(ranks);
  MPI_Finalize();
  if (rank == 0) printf("C on %d ranks: %ld checks passed on the first\n", size, checks);
  return 0;
}
