/* cholla as a solver type of PETSc, which loads this library with -dll_append. See docs/petsc.md.
 *
 * It is compiled against the user's PETSc, since the layout of a Mat and the types of its numbers differ from one
 * build to the next. It copies each rank's rows, and turns statuses into PETSc's errors and flags. On several ranks
 * each call of cholla gives every rank the same status, so all ranks take the same branches here. */

#include <cholla.h>
#include <petsc/private/matimpl.h>
#include <string.h>

#if PETSC_VERSION_LT(3, 18, 0)
#error "cholla needs PETSc 3.18 or later"
#elif PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif

#if defined(PETSC_USE_REAL_DOUBLE)
#define SCALAR (PetscDefined(USE_COMPLEX) ? CHOLLA_COMPLEX_DOUBLE : CHOLLA_DOUBLE)
#elif defined(PETSC_USE_REAL_SINGLE)
#define SCALAR (PetscDefined(USE_COMPLEX) ? CHOLLA_COMPLEX_FLOAT : CHOLLA_FLOAT)
#else
#error "cholla needs a PETSc in single or double precision"
#endif
#define INDEX (sizeof(PetscInt) == 8 ? CHOLLA_INT64 : CHOLLA_INT32)

#define NOT_FACTORED "the matrix has not been factored"
#define COMM(object) PetscObjectComm((PetscObject)(object))

/* A copy of this rank's rows: all entries of an aij or baij matrix, and the upper triangle of an sbaij one. */
typedef struct {
  PetscInt *starts, *columns, count, capacity;
  PetscScalar *values;
  cholla_matrix view;
  /* Whether the whole matrix is triangular and not diagonal, although its type stores both triangles. */
  PetscBool is_triangular;
} Rows;

typedef struct {
  char ordering[16];
  PetscInt reuse, threads;
  PetscBool generalized_inverse;
  cholla_options *options;
  Rows rows;

  /* On one rank. */
  cholla_analysis *analysis;
  cholla_factor *factor;
  int32_t is_ldlt, is_complex_symmetric;

  /* On several. */
  cholla_mpi_comm *ranks;
  cholla_mpi_analysis *mpi_analysis;
  cholla_mpi_factor *mpi_factor;

  int64_t nnz_l;
  double flops, nnz_a;
  PetscInt factorizations;
  /* Why there is nothing to solve with, or else empty. */
  char failure[1536];
} Solver;

/* Options that hold the process's pool of threads, so that the factors of many subdomains share one. */
static cholla_options *pool;
static PetscInt pool_threads;

static PetscErrorCode error_code(cholla_status status) {
  switch (status) {
    case CHOLLA_INVALID_ARGUMENT:
    case CHOLLA_NOT_SYMMETRIC: return PETSC_ERR_ARG_WRONG;
    case CHOLLA_NOT_POSITIVE_DEFINITE: return PETSC_ERR_MAT_CH_ZRPVT;
    case CHOLLA_NOT_FINITE: return PETSC_ERR_FP;
    default: return PETSC_ERR_LIB;
  }
}

#define CALL(F, call)                                                                         \
  do {                                                                                        \
    const cholla_status status_ = (call);                                                     \
    PetscCheck(!status_, COMM(F), error_code(status_), "cholla: %s", cholla_error_message()); \
  } while (0)

static PetscErrorCode free_rows(Rows *rows) {
  PetscFunctionBegin;
  PetscCall(PetscFree3(rows->starts, rows->columns, rows->values));
  rows->starts = NULL;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/* Copies the rows of A, which must lie on the ranks as those of the factor F do. */
static PetscErrorCode copy_rows(Mat F, Mat A, Rows *rows) {
  enum { LOWER = 1, UPPER = 2, NONZERO = 4, IMAGINARY = 8, MISPLACED = 16 };
  const PetscInt first = A->rmap->rstart, count = A->rmap->n;
  PetscInt stored = 0;
  PetscBool is_triangle, is_known, is_hermitian = PETSC_FALSE;
  MatInfo info;
  int own = count == F->rmap->n && count == A->cmap->n ? 0 : MISPLACED, seen;

  PetscFunctionBegin;
  PetscCall(PetscObjectTypeCompareAny((PetscObject)A, &is_triangle, MATSEQSBAIJ, MATMPISBAIJ, ""));
  PetscCall(MatIsHermitianKnown(A, &is_known, &is_hermitian));
  PetscCall(MatGetInfo(A, MAT_LOCAL, &info));
  PetscCheck(info.nz_used < (double)PETSC_MAX_INT, PETSC_COMM_SELF, PETSC_ERR_SUP,
             "cholla: the %.0f entries on this rank need a PETSc with 64-bit indices", info.nz_used);
  if (!rows->starts || rows->count != count || rows->capacity < info.nz_used) {
    PetscCall(free_rows(rows));
    rows->count = count;
    rows->capacity = (PetscInt)info.nz_used;
    PetscCall(PetscMalloc3(count + 1, &rows->starts, rows->capacity, &rows->columns, rows->capacity, &rows->values));
  }

  rows->starts[0] = 0;
  if (is_triangle) PetscCall(MatGetRowUpperTriangular(A));
  for (PetscInt row = first; row < first + count; row++) {
    const PetscInt *columns;
    const PetscScalar *values;
    PetscInt length, skipped = 0;

    /* PETSc sorts each row. The diagonal blocks of an sbaij matrix are stored whole. */
    PetscCall(MatGetRow(A, row, &length, &columns, &values));
    while (is_triangle && skipped < length && columns[skipped] < row) skipped++;
    if (length > skipped) {
      PetscCheck(length - skipped <= rows->capacity - stored, PETSC_COMM_SELF, PETSC_ERR_PLIB,
                 "cholla: the matrix has more entries than MatGetInfo() reports");
      PetscCall(PetscArraycpy(rows->columns + stored, columns + skipped, length - skipped));
      PetscCall(PetscArraycpy(rows->values + stored, values + skipped, length - skipped));
      stored += length - skipped;
    }
    if (!is_triangle && length) {
      if (columns[0] < row) own |= LOWER;
      if (columns[length - 1] > row) own |= UPPER;
      for (PetscInt k = 0; k < length && !(own & NONZERO); k++) {
        if (columns[k] != row && values[k] != (PetscScalar)0) own |= NONZERO;
      }
    }
    PetscCall(MatRestoreRow(A, row, &length, &columns, &values));
    rows->starts[row - first + 1] = stored;
  }
  if (is_triangle) PetscCall(MatRestoreRowUpperTriangular(A));
  for (PetscInt k = 0; PetscDefined(USE_COMPLEX) && is_triangle && k < stored && !(own & IMAGINARY); k++) {
    if (PetscImaginaryPart(rows->values[k]) != 0) own |= IMAGINARY;
  }

  PetscCallMPI(MPI_Allreduce(&own, &seen, 1, MPI_INT, MPI_BOR, COMM(F)));
  PetscCheck(!(seen & MISPLACED), COMM(F), PETSC_ERR_ARG_SIZ,
             "cholla: each rank must have as many columns as rows, and as many as it has of the factor");
  rows->is_triangular = seen == (NONZERO | LOWER) || seen == (NONZERO | UPPER) ? PETSC_TRUE : PETSC_FALSE;

  rows->view.order = A->rmap->N;
  rows->view.starts = rows->starts;
  rows->view.indices = rows->columns;
  rows->view.values = rows->values;
  rows->view.scalar = SCALAR;
  rows->view.index = INDEX;
  /* A complex sbaij matrix is symmetric unless it is marked as Hermitian. With real entries it is both. */
  rows->view.layout = (seen & IMAGINARY) && !(is_known && is_hermitian) ? CHOLLA_SYMMETRIC_ROWS : CHOLLA_ROWS;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void free_factor(Solver *solver) {
  cholla_factor_free(solver->factor);
  cholla_mpi_factor_free(solver->mpi_factor);
  solver->factor = NULL;
  solver->mpi_factor = NULL;
}

static void free_analysis(Solver *solver) {
  free_factor(solver);
  cholla_analysis_free(solver->analysis);
  cholla_mpi_analysis_free(solver->mpi_analysis);
  solver->analysis = NULL;
  solver->mpi_analysis = NULL;
}

/* Analyses the pattern of the copied rows. */
static cholla_status analyze(Solver *solver) {
  const cholla_matrix *a = &solver->rows.view;
  cholla_status status;

  free_analysis(solver);
  if (solver->ranks) {
    status = cholla_mpi_analysis_new(solver->ranks, solver->options, solver->rows.count, a, &solver->mpi_analysis);
    if (!status) status = cholla_mpi_analysis_nnz_l(solver->mpi_analysis, &solver->nnz_l);
    if (!status) status = cholla_mpi_analysis_flops(solver->mpi_analysis, &solver->flops);
  } else {
    status = cholla_analysis_new(solver->options, a, &solver->analysis);
    if (!status) status = cholla_analysis_nnz_l(solver->analysis, &solver->nnz_l);
    if (!status) status = cholla_analysis_flops(solver->analysis, &solver->flops);
  }
  return status;
}

/* Factors the copied rows, in the memory of the last factor if that can be done. */
static cholla_status factorize(Solver *solver) {
  const cholla_matrix *a = &solver->rows.view;
  cholla_status status = CHOLLA_OK;

  if (solver->mpi_factor) return cholla_mpi_factor_refactor(solver->mpi_factor, a);
  if (solver->ranks) return cholla_mpi_cholesky_new(solver->mpi_analysis, a, &solver->mpi_factor);
  if (solver->factor) {
    status = cholla_factor_refactor(solver->factor, a);
    /* To a Cholesky factor, a complex symmetric matrix is not symmetric. */
    if (!solver->is_ldlt && (status == CHOLLA_NOT_POSITIVE_DEFINITE || status == CHOLLA_NOT_SYMMETRIC)) {
      free_factor(solver);
    }
  }
  if (!solver->factor) {
    status = cholla_cholesky_or_ldlt_new(solver->options, solver->analysis, a, &solver->is_ldlt, &solver->factor);
  }
  solver->is_complex_symmetric = 0;
  if (status || !solver->is_ldlt) return status;
  return cholla_ldlt_is_complex_symmetric(solver->factor, &solver->is_complex_symmetric);
}

/* A matrix of a kind that cholla cannot take is an error. After a failure that other numbers or more memory could
 * avoid, PETSc expects a flag instead, so that a time stepper can try again with a shorter step. */
static PetscErrorCode report_failure(Mat F, Mat A, cholla_status status) {
  Solver *solver = (Solver *)F->data;
  const char *remedy = "", *limit = "";
  PetscErrorCode code = error_code(status);
  MatFactorError flag = MAT_FACTOR_NOERROR;

  PetscFunctionBegin;
  if (status == CHOLLA_NOT_SYMMETRIC) {
    remedy = "\nApply boundary conditions with MatZeroRowsColumns(), or use -pc_type lu with another solver.";
    if (PetscDefined(USE_COMPLEX) && solver->ranks) {
      limit = "\nA complex symmetric matrix needs pivoting, and pivoting across ranks is not available.";
    }
  } else if (status == CHOLLA_NOT_POSITIVE_DEFINITE && solver->ranks) {
    limit = "\nSuch a matrix needs pivoting, and pivoting across ranks is not available.";
    remedy = "\nFactor it on one rank, as -pc_type redundant does.";
    code = PETSC_ERR_SUP;
  } else if (status == CHOLLA_NOT_POSITIVE_DEFINITE || status == CHOLLA_NOT_FINITE || status == CHOLLA_UNSUITABLE) {
    /* This is the only flag that PETSc clears before the next factorization. */
    flag = MAT_FACTOR_NUMERIC_ZEROPIVOT;
    F->factorerror_zeropivot_row = (PetscInt)cholla_error_row();
  } else if (status == CHOLLA_OUT_OF_MEMORY) {
    flag = MAT_FACTOR_OUTMEMORY;
  }
  /* The library's own remedies follow a semicolon, and name calls that PETSc does not offer. */
  const char *message = cholla_error_message();
  const int length = (int)strcspn(message, *remedy ? ";" : "");
  PetscCall(PetscSNPrintf(solver->failure, sizeof solver->failure, "%.*s%s%s%s", length, message,
                          cholla_error_row() < 0 ? "" : " (rows count from 1 here)", limit, remedy));
  PetscCheck(flag && !A->erroriffailure, COMM(F), code, "cholla: %s", solver->failure);
  PetscCall(PetscInfo(F, "cholla: %s\n", solver->failure));
  F->factorerrortype = flag;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/* Raises on every rank the error of the first rank that has one, after calls that are not collective. */
static PetscErrorCode agree(Mat F, cholla_status status) {
  PetscMPIInt rank, size, own, first;
  struct {
    cholla_status status;
    char message[1024];
  } failure = {status, ""};

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(COMM(F), &rank));
  PetscCallMPI(MPI_Comm_size(COMM(F), &size));
  own = status ? rank : size;
  PetscCallMPI(MPI_Allreduce(&own, &first, 1, MPI_INT, MPI_MIN, COMM(F)));
  if (first == size) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(PetscStrncpy(failure.message, cholla_error_message(), sizeof failure.message));
  PetscCallMPI(MPI_Bcast(&failure, (PetscMPIInt)sizeof failure, MPI_BYTE, first, COMM(F)));
  SETERRQ(COMM(F), error_code(failure.status), "cholla: %s", failure.message);
}

static cholla_status options_with_pool(PetscInt threads, cholla_options **options) {
  cholla_status status = pool ? CHOLLA_OK : cholla_options_new(&pool);

  if (!status && (!pool_threads || pool_threads != threads)) status = cholla_options_set_threads(pool, threads);
  if (status) return status;
  pool_threads = threads;
  return cholla_options_copy(pool, options);
}

static PetscErrorCode read_options(Mat F) {
  Solver *solver = (Solver *)F->data;
  PetscReal threshold = PetscDefined(USE_REAL_SINGLE) ? 0.1 : 0.01;
  PetscBool has_threshold;
  int64_t threads;

  PetscFunctionBegin;
  if (solver->ranks) CALL(F, cholla_mpi_comm_threads(solver->ranks, &threads));
  else CALL(F, cholla_mpi_default_threads(&threads));
  solver->threads = (PetscInt)threads;
  solver->reuse = 1;
  PetscCall(PetscStrncpy(solver->ordering, "auto", sizeof solver->ordering));

  PetscOptionsBegin(COMM(F), ((PetscObject)F)->prefix, "cholla options", "Mat");
  PetscCall(PetscOptionsString("-mat_cholla_ordering", "auto, amd, nd or natural", NULL, solver->ordering,
                               solver->ordering, sizeof solver->ordering, NULL));
  PetscCall(PetscOptionsInt("-mat_cholla_reuse", "Factorizations that will share the ordering", NULL, solver->reuse,
                            &solver->reuse, NULL));
  PetscCall(PetscOptionsInt("-mat_cholla_threads", "Threads of each rank", NULL, solver->threads, &solver->threads,
                            NULL));
  PetscCall(PetscOptionsReal("-mat_cholla_stability_threshold", "The threshold of pivoting, at most 0.5", NULL,
                             threshold, &threshold, &has_threshold));
  PetscCall(PetscOptionsBool("-mat_cholla_generalized_inverse", "Accept any right-hand side of a singular matrix",
                             NULL, solver->generalized_inverse, &solver->generalized_inverse, NULL));
  PetscOptionsEnd();

  cholla_options_free(solver->options);
  solver->options = NULL;
  /* A communicator has a pool of its own. */
  const int needs_pool = !solver->ranks || solver->threads != threads;
  cholla_status status =
      needs_pool ? options_with_pool(solver->threads, &solver->options) : cholla_options_new(&solver->options);
  if (!status) status = cholla_options_set_ordering(solver->options, solver->ordering);
  if (!status) status = cholla_options_set_reuse(solver->options, solver->reuse);
  if (!status && has_threshold) status = cholla_options_set_stability_threshold(solver->options, threshold);
  PetscCall(agree(F, status));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode factor_symbolic(Mat F, Mat A, IS ordering, const MatFactorInfo *info) {
  Solver *solver = (Solver *)F->data;
  PetscMPIInt size;
  PetscBool is_triangle;
  MatInfo entries;

  PetscFunctionBegin;
  (void)ordering, (void)info;
  F->factorerrortype = MAT_FACTOR_NOERROR;
  solver->factorizations = 0;
  free_analysis(solver);
  PetscCall(PetscStrncpy(solver->failure, NOT_FACTORED, sizeof solver->failure));
  PetscCallMPI(MPI_Comm_size(COMM(F), &size));
  if (size > 1 && !solver->ranks) CALL(F, cholla_mpi_comm_new((uintptr_t)COMM(F), &solver->ranks));
  PetscCall(read_options(F));

  PetscCall(MatGetInfo(A, MAT_GLOBAL_SUM, &entries));
  PetscCall(PetscObjectTypeCompareAny((PetscObject)A, &is_triangle, MATSEQSBAIJ, MATMPISBAIJ, ""));
  solver->nnz_a = is_triangle ? entries.nz_used : (entries.nz_used + A->rmap->N) / 2;
  PetscCall(copy_rows(F, A, &solver->rows));
  const cholla_status status = analyze(solver);
  if (status) PetscCall(report_failure(F, A, status));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode factor_numeric(Mat F, Mat A, const MatFactorInfo *info) {
  Solver *solver = (Solver *)F->data;
  PetscMPIInt size;

  PetscFunctionBegin;
  (void)info;
  PetscCheck(solver->analysis || solver->mpi_analysis, COMM(F), PETSC_ERR_ORDER,
             "cholla: MatCholeskyFactorSymbolic() must succeed first");
  F->assembled = PETSC_TRUE;
  F->factorerrortype = MAT_FACTOR_NOERROR;
  PetscCall(PetscStrncpy(solver->failure, NOT_FACTORED, sizeof solver->failure));
  PetscCall(copy_rows(F, A, &solver->rows));
  /* cholla would take the one triangle for a symmetric matrix, which is not what MatMult() applies. */
  PetscCheck(!solver->rows.is_triangular, COMM(F), PETSC_ERR_ARG_WRONG,
             "cholla: the matrix is triangular, and not symmetric. Only the type sbaij stores a single triangle.");

  cholla_status status = factorize(solver);
  if (status == CHOLLA_OUTSIDE_PATTERN) {
    status = analyze(solver);
    if (!status) status = factorize(solver);
  }
  if (status) {
    PetscCall(report_failure(F, A, status));
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  solver->failure[0] = 0;
  /* A program that factors once gets the memory back. One that refactors does not allocate it each time. */
  if (++solver->factorizations == 1) PetscCall(free_rows(&solver->rows));
  PetscCallMPI(MPI_Comm_size(COMM(F), &size));
  PetscCall(PetscLogFlops((PetscDefined(USE_COMPLEX) ? 4 : 1) * solver->flops / size));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode check_factored(Mat F) {
  const Solver *solver = (const Solver *)F->data;

  PetscFunctionBegin;
  PetscCheck(!solver->failure[0], COMM(F), PETSC_ERR_ARG_WRONGSTATE, "cholla has no factor: %s", solver->failure);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/* This rank's rows of a vector or a dense matrix. */
typedef struct {
  PetscScalar *values;
  PetscInt rows, columns, leading;
} Dense;

static void assign_conjugate(Dense target, Dense source) {
  for (size_t j = 0; j < (size_t)source.columns; j++) {
    for (PetscInt i = 0; i < source.rows; i++) {
      target.values[i + j * target.leading] = PetscConj(source.values[i + j * source.leading]);
    }
  }
}

static void fill_with_infinity(Dense x) {
  for (size_t j = 0; j < (size_t)x.columns; j++) {
    for (PetscInt i = 0; i < x.rows; i++) x.values[i + j * x.leading] = (PetscReal)INFINITY;
  }
}

/* It raises no error, so that its callers can first give the arrays back to PETSc. */
static cholla_status solve_dense(Mat F, Dense b, Dense x, PetscBool transposed) {
  const Solver *solver = (const Solver *)F->data;
  /* The transpose of a Hermitian matrix is its conjugate. */
  const int conjugates = PetscDefined(USE_COMPLEX) && transposed && !solver->is_complex_symmetric;
  cholla_status status;

  /* PETSc itself does this for a vector, but not for a matrix. */
  if (F->factorerrortype) {
    fill_with_infinity(x);
    return CHOLLA_OK;
  }
  if (conjugates) {
    assign_conjugate(x, b);
    b = x;
  }
  if (solver->ranks) {
    status = cholla_mpi_factor_solve(solver->mpi_factor, SCALAR, b.columns, b.values, b.leading, x.values, x.leading);
  } else if (solver->is_ldlt && solver->generalized_inverse) {
    status = cholla_ldlt_generalized_inverse(solver->factor, SCALAR, b.columns, b.values, b.leading, x.values,
                                             x.leading);
  } else {
    status = cholla_factor_solve(solver->factor, SCALAR, b.columns, b.values, b.leading, x.values, x.leading);
  }
  if (status) fill_with_infinity(x);
  else if (conjugates) assign_conjugate(x, x);
  /* Krylov methods and line searches notice numbers that are not finite, and recover from them. */
  return status == CHOLLA_NOT_FINITE ? CHOLLA_OK : status;
}

static PetscErrorCode check_solve(Mat F, PetscInt b_rows, PetscInt x_rows) {
  PetscFunctionBegin;
  if (!F->factorerrortype) PetscCall(check_factored(F));
  PetscCheck(b_rows == F->rmap->n && x_rows == F->rmap->n, PETSC_COMM_SELF, PETSC_ERR_ARG_SIZ,
             "cholla: the right-hand side and the solution must have the matrix's %" PetscInt_FMT " local rows",
             F->rmap->n);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode solve_vector(Mat F, Vec B, Vec X, PetscBool transposed) {
  Dense b = {NULL, 0, 1, F->rmap->n}, x = b;

  PetscFunctionBegin;
  PetscCall(VecGetLocalSize(B, &b.rows));
  PetscCall(VecGetLocalSize(X, &x.rows));
  PetscCall(check_solve(F, b.rows, x.rows));
  PetscCall(VecGetArrayRead(B, (const PetscScalar **)&b.values));
  PetscCall(VecGetArrayWrite(X, &x.values));
  const cholla_status status = solve_dense(F, b, x, transposed);
  PetscCall(VecRestoreArrayWrite(X, &x.values));
  PetscCall(VecRestoreArrayRead(B, (const PetscScalar **)&b.values));
  CALL(F, status);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode solve_matrix(Mat F, Mat B, Mat X, PetscBool transposed) {
  Dense b = {NULL, B->rmap->n, B->cmap->N, 0}, x = {NULL, X->rmap->n, B->cmap->N, 0};
  PetscBool b_is_dense, x_is_dense;

  PetscFunctionBegin;
  PetscCall(PetscObjectBaseTypeCompareAny((PetscObject)B, &b_is_dense, MATSEQDENSE, MATMPIDENSE, ""));
  PetscCall(PetscObjectBaseTypeCompareAny((PetscObject)X, &x_is_dense, MATSEQDENSE, MATMPIDENSE, ""));
  PetscCheck(b_is_dense && x_is_dense, COMM(F), PETSC_ERR_ARG_WRONG,
             "cholla: the right-hand sides and the solutions must be dense matrices");
  PetscCall(check_solve(F, b.rows, x.rows));
  PetscCall(MatDenseGetLDA(B, &b.leading));
  PetscCall(MatDenseGetLDA(X, &x.leading));
  PetscCall(MatDenseGetArray(X, &x.values));
  if (B == X) b.values = x.values;
  else PetscCall(MatDenseGetArrayRead(B, (const PetscScalar **)&b.values));
  const cholla_status status = solve_dense(F, b, x, transposed);
  if (B != X) PetscCall(MatDenseRestoreArrayRead(B, (const PetscScalar **)&b.values));
  PetscCall(MatDenseRestoreArray(X, &x.values));
  CALL(F, status);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode solve(Mat F, Vec b, Vec x) { return solve_vector(F, b, x, PETSC_FALSE); }
static PetscErrorCode solve_transpose(Mat F, Vec b, Vec x) { return solve_vector(F, b, x, PETSC_TRUE); }
static PetscErrorCode mat_solve(Mat F, Mat B, Mat X) { return solve_matrix(F, B, X, PETSC_FALSE); }
static PetscErrorCode mat_solve_transpose(Mat F, Mat B, Mat X) { return solve_matrix(F, B, X, PETSC_TRUE); }

static PetscErrorCode get_inertia(Mat F, PetscInt *negative, PetscInt *zero, PetscInt *positive) {
  const Solver *solver = (const Solver *)F->data;
  int64_t positives = F->rmap->N, negatives = 0, zeros = 0;

  PetscFunctionBegin;
  PetscCall(check_factored(F));
  if (solver->is_ldlt) CALL(F, cholla_ldlt_inertia_with_zeros(solver->factor, &positives, &negatives, &zeros));
  if (negative) *negative = (PetscInt)negatives;
  if (zero) *zero = (PetscInt)zeros;
  if (positive) *positive = (PetscInt)positives;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/* The entries are those of the analysed L. Each rank reports an even share of them. */
static PetscErrorCode get_info(Mat F, MatInfoType type, MatInfo *info) {
  const Solver *solver = (const Solver *)F->data;
  PetscMPIInt size = 1;

  PetscFunctionBegin;
  if (type != MAT_GLOBAL_SUM) PetscCallMPI(MPI_Comm_size(COMM(F), &size));
  PetscCall(PetscMemzero(info, sizeof *info));
  info->block_size = 1;
  info->nz_allocated = info->nz_used = (double)solver->nnz_l / size;
  info->fill_ratio_needed = solver->nnz_a ? (double)solver->nnz_l / solver->nnz_a : 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode view(Mat F, PetscViewer viewer) {
  const Solver *solver = (const Solver *)F->data;
  PetscBool is_text;
  int64_t positive, negative, zero, delayed, bytes;

  PetscFunctionBegin;
  PetscCall(PetscObjectTypeCompare((PetscObject)viewer, PETSCVIEWERASCII, &is_text));
  if (!is_text) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(PetscViewerASCIIPrintf(viewer,
                                   "cholla %s: ordering %s, reuse %" PetscInt_FMT ", threads %" PetscInt_FMT "\n",
                                   cholla_version(), solver->ordering, solver->reuse, solver->threads));
  if (solver->failure[0]) {
    PetscCall(PetscViewerASCIIPrintf(viewer, "no factor: %s\n", solver->failure));
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(PetscViewerASCIIPrintf(viewer, "%s, operations %g, factorizations %" PetscInt_FMT "\n",
                                   solver->is_ldlt ? "LDLT with pivoting" : "Cholesky", solver->flops,
                                   solver->factorizations));
  if (solver->ranks) {
    CALL(F, cholla_mpi_analysis_rank_factor_bytes(solver->mpi_analysis, SCALAR, &bytes));
    PetscCall(PetscViewerASCIIPrintf(viewer, "most bytes of the factor on a rank %.0f\n", (double)bytes));
  } else if (solver->is_ldlt) {
    CALL(F, cholla_ldlt_delayed_pivots(solver->factor, &delayed));
    PetscCall(PetscViewerASCIIPrintf(viewer, "delayed pivots %.0f\n", (double)delayed));
  }
  if (solver->is_ldlt && !solver->is_complex_symmetric) {
    CALL(F, cholla_ldlt_inertia_with_zeros(solver->factor, &positive, &negative, &zero));
    PetscCall(PetscViewerASCIIPrintf(viewer, "inertia: negative %.0f, zero %.0f, positive %.0f\n", (double)negative,
                                     (double)zero, (double)positive));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode destroy(Mat F) {
  Solver *solver = (Solver *)F->data;

  PetscFunctionBegin;
  free_analysis(solver);
  cholla_mpi_comm_free(solver->ranks);
  cholla_options_free(solver->options);
  PetscCall(free_rows(&solver->rows));
  PetscCall(PetscFree(F->data));
  PetscCall(PetscObjectComposeFunction((PetscObject)F, "MatFactorGetSolverType_C", NULL));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode get_solver_type(Mat F, MatSolverType *type) {
  PetscFunctionBegin;
  (void)F;
  *type = "cholla";
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode get_factor(Mat A, MatFactorType type, Mat *factor) {
  Solver *solver;
  Mat F;

  PetscFunctionBegin;
  PetscCall(MatCreate(COMM(A), &F));
  PetscCall(MatSetSizes(F, A->rmap->n, A->cmap->n, A->rmap->N, A->cmap->N));
  PetscCall(PetscObjectChangeTypeName((PetscObject)F, "cholla"));
  PetscCall(MatSetUp(F));
  PetscCall(PetscFree(F->solvertype));
  PetscCall(PetscStrallocpy("cholla", &F->solvertype));
  PetscCall(PetscObjectComposeFunction((PetscObject)F, "MatFactorGetSolverType_C", get_solver_type));
  PetscCall(PetscNew(&solver));
  PetscCall(PetscStrncpy(solver->failure, NOT_FACTORED, sizeof solver->failure));
  F->data = solver;
  F->factortype = type;
  F->canuseordering = PETSC_FALSE;
  F->ops->choleskyfactorsymbolic = factor_symbolic;
  F->ops->choleskyfactornumeric = factor_numeric;
  F->ops->solve = solve;
  F->ops->solvetranspose = solve_transpose;
  F->ops->matsolve = mat_solve;
  F->ops->matsolvetranspose = mat_solve_transpose;
  F->ops->getinertia = get_inertia;
  F->ops->getinfo = get_info;
  F->ops->view = view;
  F->ops->destroy = destroy;
  *factor = F;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode free_pool(void) {
  PetscFunctionBegin;
  cholla_options_free(pool);
  pool = NULL;
  pool_threads = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/* PETSc derives this name from that of the file, libcholla_petsc. */
PETSC_EXTERN PetscErrorCode PetscDLLibraryRegister_cholla_petsc(void) {
  static const MatType types[] = {MATSEQAIJ, MATMPIAIJ, MATSEQBAIJ, MATMPIBAIJ, MATSEQSBAIJ, MATMPISBAIJ};

  PetscFunctionBegin;
  /* Were MatSolverTypeRegister() left to do this, it would drop PETSc's own solvers from the list. */
  PetscCall(MatInitializePackage());
  for (size_t k = 0; k < sizeof types / sizeof *types; k++) {
    PetscCall(MatSolverTypeRegister("cholla", types[k], MAT_FACTOR_CHOLESKY, get_factor));
  }
  PetscCall(PetscRegisterFinalize(free_pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}
