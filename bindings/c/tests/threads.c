/* A matrix large enough for several workers, and several callers that solve with one factor. */
#include <pthread.h>

#include "support.h"

enum { SIDE = 16, ORDER = SIDE * SIDE * SIDE, CALLERS = 4 };

static int32_t starts[ORDER + 1], indices[4 * ORDER];
static double values[4 * ORDER], b[ORDER];
static const cholla_matrix a = {ORDER, starts, indices, values, CHOLLA_DOUBLE, CHOLLA_INT32, CHOLLA_COLUMNS};

typedef struct {
  const cholla_factor *factor;
  int spoiled, passed;
  double x[ORDER];
} caller;

/* A grid, and the b whose solution has i % 7 in row i. */
static void assemble(void) {
  for (int j = 0, stored = 0; j < ORDER; starts[++j] = stored) {
    indices[stored] = j, values[stored++] = 6, b[j] += 6 * (j % 7);
    for (int step = 1; step < ORDER; step *= SIDE) {
      if (j / step % SIDE == SIDE - 1) continue;
      indices[stored] = j + step, values[stored++] = -1;
      b[j] -= (j + step) % 7, b[j + step] -= j % 7;
    }
  }
}

static cholla_factor *factor_on(int64_t threads) {
  cholla_options *options;
  cholla_analysis *analysis;
  cholla_factor *factor;
  OK(cholla_options_new(&options));
  OK(cholla_options_set_threads(options, threads));
  OK(cholla_analysis_new(options, &a, &analysis));
  cholla_options_free(options);
  OK(cholla_cholesky_new(analysis, &a, &factor));
  cholla_analysis_free(analysis);
  return factor;
}

/* Each caller fails in a row of its own, and must still hear of that one after its solves. */
static void *solve(void *argument) {
  caller *own = argument;
  own->x[own->spoiled] = NAN;
  own->passed = cholla_factor_solve(own->factor, CHOLLA_DOUBLE, 1, own->x, ORDER, own->x, ORDER) == CHOLLA_NOT_FINITE;
  for (int repeat = 0; repeat < 5; repeat++) {
    own->passed &= cholla_factor_solve(own->factor, CHOLLA_DOUBLE, 1, b, ORDER, own->x, ORDER) == CHOLLA_OK;
  }
  own->passed &= cholla_error_row() == own->spoiled;
  return NULL;
}

void test_threads(void) {
  static double x[ORDER];
  static caller callers[CALLERS];
  pthread_t threads[CALLERS];
  assemble();
  cholla_factor *alone = factor_on(1), *shared = factor_on(3);
  OK(cholla_factor_solve(alone, CHOLLA_DOUBLE, 1, b, ORDER, x, ORDER));
  for (int i = 0; i < ORDER; i++) CHECK(fabs(x[i] - i % 7) < 1e-11);

  FAILS(cholla_factor_log_det(alone, NULL), CHOLLA_INVALID_ARGUMENT, "`log_det` is null");
  for (int k = 0; k < CALLERS; k++) {
    callers[k].factor = shared, callers[k].spoiled = 100 * k;
    CHECK(pthread_create(&threads[k], NULL, solve, &callers[k]) == 0);
  }
  for (int k = 0; k < CALLERS; k++) {
    CHECK(pthread_join(threads[k], NULL) == 0 && callers[k].passed && memcmp(callers[k].x, x, sizeof x) == 0);
  }
  CHECK(strstr(cholla_error_message(), "`log_det` is null") && cholla_error_row() == -1);
  cholla_factor_free(alone);
  cholla_factor_free(shared);
}
