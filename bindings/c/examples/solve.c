#include <cholla.h>
#include <stdio.h>

int main(void) {
  /* The lower triangle of [4 1 0; 1 4 1; 0 1 4], by columns. */
  const int32_t starts[] = {0, 2, 4, 5}, rows[] = {0, 1, 1, 2, 2};
  const double values[] = {4, 1, 4, 1, 4}, b[] = {6, 12, 14};
  const cholla_matrix a = {3, starts, rows, values, CHOLLA_DOUBLE, CHOLLA_INT32, CHOLLA_COLUMNS};
  double x[3];

  cholla_analysis *analysis = NULL;
  cholla_factor *factor = NULL;
  cholla_status status = cholla_analysis_new(NULL, &a, &analysis);
  if (!status) status = cholla_cholesky_new(analysis, &a, &factor);
  if (!status) status = cholla_factor_solve(factor, CHOLLA_DOUBLE, 1, b, 3, x, 3);

  if (status) fprintf(stderr, "%s\n", cholla_error_message());
  else printf("x = %g %g %g\n", x[0], x[1], x[2]);
  cholla_factor_free(factor);
  cholla_analysis_free(analysis);
  return status;
}
