/* Compressed factors of a grid, judged by their residuals and by the eigenvalues of the grid. */
#include "support.h"

enum { SIDE = 16, ORDER = SIDE * SIDE * SIDE, GAP = ORDER + 5, COLUMNS = 3 };

static int64_t starts[ORDER + 1], rows[4 * ORDER];
static number values[4 * ORDER], b[COLUMNS * GAP], x[COLUMNS * GAP], y[COLUMNS * GAP];
static cholla_matrix a = {ORDER, starts, rows, values, CHOLLA_DOUBLE, CHOLLA_INT64, CHOLLA_COLUMNS};

/* The eigenvalues of the Laplacian are the sums of three of these, for k from 1 to SIDE. */
static double eigenvalue(int k) { return 2 - 2 * cos(k * acos(-1) / (SIDE + 1)); }

/* The lower triangle of the shifted Laplacian, or of a complex matrix that is similar to it. */
static void assemble(cholla_scalar scalar, double shift) {
  int64_t at = 0;
  a.scalar = scalar;
  for (int j = 0; j < ORDER; starts[++j] = at) {
    rows[at] = j, put(scalar, values, at++, 6 + shift);
    for (int step = ORDER / SIDE; step > 0; step /= SIDE) {
      if (j / step % SIDE + 1 < SIDE) rows[at] = j + step, put(scalar, values, at++, scalar == CHOLLA_DOUBLE ? -1 : I);
    }
  }
  for (int i = 0; i < COLUMNS * GAP; i++) put(scalar, b, i, some(scalar, i % 1009));
}

/* The normwise backward error of the first columns of a solution, for the worst of them. */
static double backward_error(const void *solution, int columns) {
  static number r[ORDER];
  double worst = 0;
  for (int64_t first = 0; first < columns * GAP; first += GAP) {
    double residual = 0, size = 0;
    for (int i = 0; i < ORDER; i++) r[i] = get(a.scalar, b, first + i);
    for (int j = 0; j < ORDER; j++) {
      for (int64_t at = starts[j]; at < starts[j + 1]; at++) {
        const number entry = get(a.scalar, values, at);
        r[rows[at]] -= entry * get(a.scalar, solution, first + j);
        if (rows[at] != j) r[j] -= conj(entry) * get(a.scalar, solution, first + rows[at]);
      }
      if (isnan(cabs(r[j]))) return INFINITY;
      residual = fmax(residual, cabs(r[j])), size = fmax(size, cabs(get(a.scalar, solution, first + j)));
    }
    worst = fmax(worst, residual / (12 * size + 1));
  }
  return worst;
}

typedef struct {
  double tolerance, entries, operations;
  int64_t bytes;
  cholla_fallback fallback;
} figures;

static figures figures_of(const cholla_compressed *factor) {
  figures found;
  OK(cholla_compressed_tolerance(factor, &found.tolerance));
  OK(cholla_compressed_entries_kept(factor, &found.entries));
  OK(cholla_compressed_operations_kept(factor, &found.operations));
  OK(cholla_compressed_factor_bytes(factor, &found.bytes));
  OK(cholla_compressed_fallback(factor, &found.fallback));
  return found;
}

/* Solves to full accuracy, and returns the iterations. */
static int64_t solve(cholla_compressed *factor) {
  int64_t iterations = -1;
  double reported = 1;
  memset(x, 0, sizeof x);
  OK(cholla_compressed_solve_refined(factor, a.scalar, COLUMNS, b, GAP, x, GAP, &iterations, &reported));
  CHECK(backward_error(x, COLUMNS) < 1e-14 && reported > 0 && reported < 1e-14 && get(a.scalar, x, ORDER) == 0);
  return iterations;
}

static cholla_options *small_blocks(void) {
  cholla_options *options;
  OK(cholla_options_new(&options));
  OK(cholla_options_set_compression_block_size(options, 32));
  return options;
}

static void test_scalar(cholla_scalar scalar) {
  cholla_options *options = small_blocks();
  cholla_compressed *fine, *rough;
  assemble(scalar, 0);
  OK(cholla_compressed_new(options, NULL, &a, &fine));
  OK(cholla_options_set_compression_tolerance(options, 1e-2));
  OK(cholla_compressed_new(options, NULL, &a, &rough));
  const int64_t few = solve(fine), many = solve(rough);
  const figures more = figures_of(fine), less = figures_of(rough);
  CHECK(0 < few && few < many && 0 < more.tolerance && more.tolerance < 1e-2 && less.tolerance == 1e-2);
  CHECK(0 < less.entries && less.entries < more.entries && more.entries < 1 && more.fallback == CHOLLA_NO_FALLBACK);
  CHECK(0 < less.operations && less.operations < more.operations && 0 < less.bytes && less.bytes < more.bytes);

  memcpy(y, b, sizeof b);
  OK(cholla_compressed_solve(rough, scalar, COLUMNS, y, GAP, y, GAP));
  CHECK(backward_error(y, COLUMNS) < 1e-14);

  /* The preconditioner is only near to the inverse, and is the same in place. */
  memcpy(y, b, sizeof b);
  OK(cholla_compressed_precondition(rough, scalar, ORDER, b, x));
  OK(cholla_compressed_precondition(rough, scalar, ORDER, y, y));
  CHECK(backward_error(x, 1) > 1e-7 && backward_error(x, 1) < 1e-2);
  CHECK(memcmp(x, y, ORDER * (scalar == CHOLLA_DOUBLE ? sizeof(double) : sizeof(number))) == 0);

  double found, log_det = 0;
  for (int i = 0; i < ORDER; i++)
    log_det += log(1 + eigenvalue(1 + i % SIDE) + eigenvalue(1 + i / SIDE % SIDE) + eigenvalue(1 + i / SIDE / SIDE));
  assemble(scalar, 1);
  OK(cholla_compressed_refactor(rough, &a));
  solve(rough);
  OK(cholla_compressed_log_det(rough, &found));
  CHECK(fabs(found - log_det) < 1e-12 * log_det);
  /* The matrix has the norm 13, and its diagonal dominates by one. */
  OK(cholla_compressed_condition(rough, &found));
  CHECK(found > 6 && found <= 13);
  cholla_compressed_free(fine), cholla_compressed_free(rough), cholla_options_free(options);
}

/* A plain analysis gets clusters only on request, and a factor's own passes on its options. */
static void test_analyses(void) {
  cholla_options *options = small_blocks();
  cholla_analysis *plain, *clustered;
  cholla_compressed *exact, *first, *second;
  assemble(CHOLLA_DOUBLE, 0);
  OK(cholla_options_set_compression_tolerance(options, 1e-3));
  OK(cholla_analysis_new(NULL, &a, &plain));
  OK(cholla_compressed_new(NULL, plain, &a, &exact));
  OK(cholla_compressed_new(options, plain, &a, &first));
  OK(cholla_compressed_analysis(first, &clustered));
  const figures none = figures_of(exact), expected = figures_of(first);
  cholla_compressed_free(first);
  OK(cholla_compressed_new(NULL, clustered, &a, &second));
  cholla_analysis_free(plain), cholla_analysis_free(clustered), cholla_options_free(options);
  CHECK(none.tolerance == -1 && none.entries == -1 && none.operations == -1 && none.bytes == -1);
  CHECK(figures_of(second).tolerance == 1e-3 && figures_of(second).entries == expected.entries);
  solve(exact), solve(second);
  cholla_compressed_free(exact), cholla_compressed_free(second);
}

static void test_memory_limit(void) {
  cholla_options *options = small_blocks();
  cholla_analysis *analysis;
  cholla_compressed *factor;
  int64_t exact_bytes;
  double log_det;
  assemble(CHOLLA_DOUBLE, 0);
  OK(cholla_analysis_new(NULL, &a, &analysis));
  OK(cholla_analysis_factor_bytes(analysis, CHOLLA_FLOAT, &exact_bytes));
  OK(cholla_options_set_compression_tolerance(options, 1e-2));
  OK(cholla_options_set_memory_limit(options, exact_bytes - 1));
  OK(cholla_compressed_new(options, NULL, &a, &factor));
  FAILS(cholla_compressed_log_det(factor, &log_det), CHOLLA_OUT_OF_MEMORY, "the limit is");
  solve(factor);
  OK(cholla_options_set_memory_limit(options, figures_of(factor).bytes / 2));
  cholla_compressed_free(factor);
  FAILS(cholla_compressed_new(options, NULL, &a, &factor), CHOLLA_OUT_OF_MEMORY, "the limit is");
  cholla_analysis_free(analysis), cholla_options_free(options);
}

/* The last two unknowns stand apart, in a block so near to singular that only an exact factor can judge it. */
static void test_fallback(void) {
  cholla_options *options = small_blocks();
  cholla_compressed *factor;
  int64_t row;
  assemble(CHOLLA_DOUBLE, 0);
  for (int64_t at = 0; at < starts[ORDER]; at++) {
    if (rows[at] >= ORDER - 2) put(CHOLLA_DOUBLE, values, at, at >= starts[ORDER - 2]);
  }
  put(CHOLLA_DOUBLE, values, starts[ORDER - 1], 1 + 0x1p-50);
  FAILS(cholla_compressed_new(options, NULL, &a, &factor), CHOLLA_NOT_POSITIVE_DEFINITE, "singular to working precision");
  OK(cholla_options_set_allow_singular(options, 1));
  OK(cholla_options_set_compression_tolerance(options, 1e-2));
  OK(cholla_compressed_new(options, NULL, &a, &factor));
  FAILS(cholla_compressed_solve(factor, CHOLLA_DOUBLE, 1, b, GAP, x, GAP), CHOLLA_NOT_CONVERGED, "smaller tolerance");
  CHECK(figures_of(factor).tolerance > 0);
  solve(factor);
  OK(cholla_compressed_weak_pivot_row(factor, &row));
  const figures exact = figures_of(factor);
  CHECK(row >= ORDER - 2 && exact.tolerance == -1 && exact.fallback == CHOLLA_FALLBACK_BREAKDOWN);

  assemble(CHOLLA_DOUBLE, 0);
  OK(cholla_compressed_refactor(factor, &a));
  OK(cholla_compressed_weak_pivot_row(factor, &row));
  CHECK(row == -1 && figures_of(factor).tolerance == 1e-2 && figures_of(factor).fallback == CHOLLA_NO_FALLBACK);
  cholla_compressed_free(factor), cholla_options_free(options);
}

void test_compressed(void) {
  test_scalar(CHOLLA_DOUBLE);
  test_scalar(CHOLLA_COMPLEX_DOUBLE);
  test_analyses();
  test_memory_limit();
  test_fallback();
}
