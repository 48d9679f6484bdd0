#include <cholla.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  /* Each rank has one row of a tridiagonal matrix. It gives the upper triangle, with global columns. */
  const int is_last = rank == size - 1;
  const int32_t starts[] = {0, is_last ? 1 : 2}, columns[] = {rank, rank + 1};
  const double values[] = {4, 1}, b = is_last ? 5 * rank + 4 : 6 * rank + 6;
  const cholla_matrix a = {size, starts, columns, values, CHOLLA_DOUBLE, CHOLLA_INT32, CHOLLA_ROWS};
  double x;

  cholla_mpi_comm *ranks = NULL;
  cholla_mpi_analysis *analysis = NULL;
  cholla_mpi_factor *factor = NULL;
  cholla_status status = cholla_mpi_comm_new((uintptr_t)MPI_COMM_WORLD, &ranks);
  if (!status) status = cholla_mpi_analysis_new(ranks, NULL, 1, &a, &analysis);
  if (!status) status = cholla_mpi_cholesky_new(analysis, &a, &factor);
  if (!status) status = cholla_mpi_factor_solve(factor, CHOLLA_DOUBLE, 1, &b, 1, &x, 1);

  if (!status) printf("x[%d] = %g\n", rank, x);
  else if (rank == 0) fprintf(stderr, "%s\n", cholla_error_message());
  cholla_mpi_factor_free(factor);
  cholla_mpi_analysis_free(analysis);
  cholla_mpi_comm_free(ranks);
  MPI_Finalize();
  return status;
}
