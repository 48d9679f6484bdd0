/** @file
 * The C interface of cholla, a sparse Cholesky and LDLT solver.
 * Generated from the Rust source by bindings/c/header: do not edit.
 *
 * - A call that can fail returns a cholla_status, and cholla_error_message() then says why.
 * - No pointer may be null unless its call says so, or it points to an array of no elements.
 * - No call keeps a pointer to the caller's memory, and no handle depends on another.
 * - A call that makes a handle sets it to null if it fails. Freeing a null handle does nothing.
 * - Any number of threads may pass one handle as const, while none passes it otherwise.
 * - Rows and columns count from 0, except in messages, where they count from 1 unless they say otherwise.
 * - The library's threads may outlive its handles, so do not unload it with dlclose.
 * - Dense matrices lie by columns, and ld is the distance in numbers from one column to the next.
 */

#ifndef CHOLLA_H
#define CHOLLA_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The ordering and the plan for one pattern. It serves any number of factors, of any scalar type.
 */
typedef struct cholla_analysis cholla_analysis;

/**
 * A Cholesky factor whose large blocks are products of low rank, and whose solves iterate until they have
 * the backward error of a direct one. It serves CHOLLA_DOUBLE and CHOLLA_COMPLEX_DOUBLE, and keeps a copy of
 * the numbers of A. It pays for large three-dimensional problems, and where the exact factor would not fit.
 */
typedef struct cholla_compressed cholla_compressed;

/**
 * The Gaussian density proportional to exp(-x' A x / 2 + b' x) on the points with C x = e. Its calls take
 * the factor that it was made from. After that has been refactored they give CHOLLA_INVALID_FACTOR.
 */
typedef struct cholla_constrained cholla_constrained;

/**
 * A Cholesky factor P A P' = L L', or an LDLT factor P A P' = L D L', in one scalar type. The prime
 * stands for the conjugate transpose, or for the transpose if A is complex symmetric.
 */
typedef struct cholla_factor cholla_factor;

/**
 * The selected inverse: the entries of inv(A) on the pattern of the factor, which holds that of A.
 */
typedef struct cholla_inverse cholla_inverse;

/**
 * The ordering and the plan for one pattern whose rows lie on several ranks.
 */
typedef struct cholla_mpi_analysis cholla_mpi_analysis;

/**
 * The ranks that share a factorization: a copy of an MPI communicator. All ranks must make the calls that
 * are marked collective, in the same order and from one thread at a time. If such a call fails on one rank
 * it gives the same status and message on all, unless the handle that it works on is null.
 */
typedef struct cholla_mpi_comm cholla_mpi_comm;

/**
 * A Cholesky factor, or an LDLT factor with static pivoting, across the ranks of an analysis. Its solutions
 * have the bits of one process. Each rank passes its own rows of A, B and X, and errors name the rows of the
 * whole matrix.
 */
typedef struct cholla_mpi_factor cholla_mpi_factor;

/**
 * The options of an analysis, of an LDLT factor and of a compressed one. Where a call takes them, null
 * means the defaults.
 */
typedef struct cholla_options cholla_options;

/**
 * S = A22 - A21 inv(A11) A12, where 2 stands for the kept rows of A and 1 for the others. Only A11
 * must be nonsingular. It may be indefinite or complex symmetric.
 */
typedef struct cholla_schur cholla_schur;

/**
 * CHOLLA_OK, or why a call failed. Later versions may add causes.
 */
typedef int32_t cholla_status;

/**
 * The type of an array's numbers: CHOLLA_FLOAT, CHOLLA_DOUBLE or one of their complex types.
 */
typedef int32_t cholla_scalar;

/**
 * The type of a matrix's starts and indices: CHOLLA_INT32 or CHOLLA_INT64.
 */
typedef int32_t cholla_index;

/**
 * What a matrix's starts are the starts of, and what a single triangle of complex numbers stands for:
 * a Hermitian matrix with CHOLLA_COLUMNS or CHOLLA_ROWS.
 */
typedef int32_t cholla_layout;

/**
 * A symmetric or Hermitian matrix in the caller's arrays. It may hold its lower triangle, its upper
 * triangle or both, which must then agree. Indices may be unsorted, and duplicates are summed. Only
 * an LDLT factor or a Schur complement takes a complex symmetric matrix, which it recognizes if both
 * triangles are stored.
 */
typedef struct cholla_matrix {
  /**
   * The number of rows, and of columns.
   */
  int64_t order;
  /**
   * Where each column (or row) starts among the entries: order + 1 integers, the first 0 and the
   * last the number of entries.
   */
  const void *starts;
  /**
   * The row (or column) of each entry.
   */
  const void *indices;
  /**
   * The number at each entry. It is not read where only a pattern is wanted.
   */
  const void *values;
  /**
   * The type of the values.
   */
  cholla_scalar scalar;
  /**
   * The type of the starts and of the indices.
   */
  cholla_index index;
  /**
   * Compressed columns or rows.
   */
  cholla_layout layout;
} cholla_matrix;

/**
 * CHOLLA_NO_FALLBACK, or why a compressed factor gave up its first tolerance. Later versions may add causes.
 */
typedef int32_t cholla_fallback;

/**
 * Status: the call succeeded.
 */
#define CHOLLA_OK 0

/**
 * Status: a pointer, size, type or option is wrong.
 */
#define CHOLLA_INVALID_ARGUMENT 1

/**
 * Status: the starts or indices do not describe a matrix.
 */
#define CHOLLA_INVALID_STORAGE 2

/**
 * Status: a pivot is zero or negative, a diagonal entry is not stored, or the matrix is singular to
 * working precision.
 */
#define CHOLLA_NOT_POSITIVE_DEFINITE 3

/**
 * Status: two stored triangles disagree, or a diagonal entry of a Hermitian matrix is not real.
 */
#define CHOLLA_NOT_SYMMETRIC 4

/**
 * Status: a number is NaN or infinite.
 */
#define CHOLLA_NOT_FINITE 5

/**
 * Status: an entry is outside the analysed pattern.
 */
#define CHOLLA_OUTSIDE_PATTERN 6

/**
 * Status: the numbers are unsuitable in another way, as when an inertia is in doubt, or a singular
 * system has no solution.
 */
#define CHOLLA_UNSUITABLE 7

/**
 * Status: the last factorization failed, so there is nothing to solve with; or constraints were applied
 * to another factor, or to this one before it changed.
 */
#define CHOLLA_INVALID_FACTOR 8

/**
 * Status: refinement did not reach full accuracy.
 */
#define CHOLLA_NOT_CONVERGED 9

/**
 * Status: the memory limit would be passed, the system refused memory, or the call needs the whole
 * factor in memory but a part of it is on disk.
 */
#define CHOLLA_OUT_OF_MEMORY 10

/**
 * Status: the device is missing, is short of memory, or failed.
 */
#define CHOLLA_DEVICE_ERROR 11

/**
 * Status: a size is past its limit, or threads cannot be started.
 */
#define CHOLLA_RESOURCES 12

/**
 * Status: a bug in cholla. Free the handles that the call was given.
 */
#define CHOLLA_INTERNAL_ERROR 13

/**
 * Status: the scratch folder is missing, lies in memory, is full, or has failed.
 */
#define CHOLLA_SCRATCH_ERROR 14

/**
 * Status: MPI is missing, is not initialized, or cannot be used by this thread or with this communicator.
 */
#define CHOLLA_MPI_ERROR 15

/**
 * Scalar: float.
 */
#define CHOLLA_FLOAT 101

/**
 * Scalar: double.
 */
#define CHOLLA_DOUBLE 102

/**
 * Scalar: two floats, the real part first, as in float _Complex and std::complex<float>.
 */
#define CHOLLA_COMPLEX_FLOAT 103

/**
 * Scalar: two doubles, the real part first, as in double _Complex and std::complex<double>.
 */
#define CHOLLA_COMPLEX_DOUBLE 104

/**
 * Index: int32_t.
 */
#define CHOLLA_INT32 201

/**
 * Index: int64_t.
 */
#define CHOLLA_INT64 202

/**
 * Layout: compressed columns.
 */
#define CHOLLA_COLUMNS 301

/**
 * Layout: compressed rows.
 */
#define CHOLLA_ROWS 302

/**
 * Layout: compressed columns, of which a single triangle stands for a complex symmetric matrix.
 */
#define CHOLLA_SYMMETRIC_COLUMNS 303

/**
 * Layout: compressed rows, of which a single triangle stands for a complex symmetric matrix.
 */
#define CHOLLA_SYMMETRIC_ROWS 304

/**
 * Fallback: the first factor still serves.
 */
#define CHOLLA_NO_FALLBACK 0

/**
 * Fallback: a pivot was not positive, or the matrix is too near to a singular one.
 */
#define CHOLLA_FALLBACK_BREAKDOWN 401

/**
 * Fallback: a number left the range of single precision.
 */
#define CHOLLA_FALLBACK_OVERFLOW 402

/**
 * Fallback: the iteration was too slow.
 */
#define CHOLLA_FALLBACK_STALL 403

/**
 * The version of the library, as in "1.2.3".
 */
const char *cholla_version(void);

/**
 * Why this thread's last failed call failed, in UTF-8; empty if none has. The text lasts until
 * another call fails on this thread, or the thread ends.
 */
const char *cholla_error_message(void);

/**
 * The row that this thread's last failure names, in the caller's numbering from 0; or else -1.
 */
int64_t cholla_error_row(void);

/**
 * The column of the entry that this thread's last failure names; or else -1.
 */
int64_t cholla_error_column(void);

/**
 * Makes options that have the defaults.
 */
cholla_status cholla_options_new(struct cholla_options **options);

/**
 * Makes a copy, which shares the pool of threads but is otherwise independent.
 */
cholla_status cholla_options_copy(const struct cholla_options *options, struct cholla_options **copy);

/**
 * Frees options.
 */
void cholla_options_free(struct cholla_options *options);

/**
 * The ordering: "auto" (the default), "amd", "nd" for nested dissection, "natural", or "metis" in a
 * build that has it.
 */
cholla_status cholla_options_set_ordering(struct cholla_options *options, const char *name);

/**
 * The ordering as all the rows, in the order to eliminate them. The analysis may change it in ways
 * that keep its fill.
 */
cholla_status cholla_options_set_given_ordering(struct cholla_options *options,
                                                int64_t length,
                                                const int64_t *rows);

/**
 * How many factorizations will share the analysis; by default one. More buy a better ordering.
 */
cholla_status cholla_options_set_reuse(struct cholla_options *options, int64_t factorizations);

/**
 * If `allow` is not zero, Cholesky factors and Schur complements accept a matrix that is singular to
 * working precision while its pivots are positive, as an interior point method needs. By default
 * they refuse it with CHOLLA_NOT_POSITIVE_DEFINITE.
 */
cholla_status cholla_options_set_allow_singular(struct cholla_options *options, int32_t allow);

/**
 * Makes a pool of so many threads, the caller included, for everything that comes of these options.
 * The default is a pool that the process shares, with as many threads as `CHOLLA_NUM_THREADS` or
 * else `OMP_NUM_THREADS` says, or else one for each core that it may use.
 */
cholla_status cholla_options_set_threads(struct cholla_options *options, int64_t threads);

/**
 * The most bytes of memory that a factor may take. The default is what the system allows, or with a
 * scratch folder three quarters of the memory that is free.
 */
cholla_status cholla_options_set_memory_limit(struct cholla_options *options, int64_t bytes);

/**
 * A folder on a disk, in which a factor that passes the memory limit keeps the rest. The results have
 * the same bits as in memory, unless pivoting must skip a trial that does not fit even so.
 * The files have no names, and vanish with the factor or the process. The
 * analysis gives CHOLLA_SCRATCH_ERROR if the folder is missing, or itself lies in memory. The path is
 * copied. On Unix it may hold any bytes, and elsewhere it is UTF-8.
 */
cholla_status cholla_options_set_scratch(struct cholla_options *options, const char *folder);

/**
 * Where to compute Cholesky factors: "cpu" (the default), "auto", "cuda" or "cuda:N". A GPU that
 * is named must be usable when the analysis is made.
 */
cholla_status cholla_options_set_device(struct cholla_options *options, const char *name);

/**
 * The most bytes that a factor may take on the device. The default is four fifths of its memory.
 */
cholla_status cholla_options_set_device_memory(struct cholla_options *options, int64_t bytes);

/**
 * For LDLT, the threshold u of threshold pivoting, above 0 and at most 0.5: no entry of L exceeds 1/u
 * in the scaled matrix. The default is 0.01, or 0.1 in single precision.
 */
cholla_status cholla_options_set_stability_threshold(struct cholla_options *options, double threshold);

/**
 * For LDLT with threshold pivoting, a pivot is null if no entry of its column exceeds this size, in the
 * matrix scaled to entries of about one. By default it is null if rounding could have made it.
 */
cholla_status cholla_options_set_null_threshold(struct cholla_options *options, double size);

/**
 * Asks for LDLT with static pivoting, and gives the sign that each row's pivot should have: 1, -1, or 0
 * for either. A pivot of the other sign is replaced.
 */
cholla_status cholla_options_set_signs(struct cholla_options *options, int64_t length, const int8_t *signs);

/**
 * Asks for LDLT with static pivoting, and gives the fraction of its diagonal entry up to which a pivot
 * is too small, and is replaced. The default is four times the scalar type's epsilon.
 */
cholla_status cholla_options_set_pivot_threshold(struct cholla_options *options, double fraction);

/**
 * Asks for LDLT with static pivoting, and gives the least magnitude of a replaced pivot, as a fraction
 * of its row's scale. The default is the square root of epsilon.
 */
cholla_status cholla_options_set_pivot_replacement(struct cholla_options *options, double fraction);

/**
 * For a compressed factor, the most that is dropped from each block, in the Frobenius norm, with A scaled to
 * a unit diagonal. It is above 0 and at most 1. A greater one gives a cheaper factor and more iterations, and
 * the solves are as accurate with any. With this option or the next, even a small matrix is compressed.
 */
cholla_status cholla_options_set_compression_tolerance(struct cholla_options *options, double tolerance);

/**
 * For a compressed factor, the columns of a block, from 16 to 256. It is rounded down to a multiple of 16.
 * By default it grows with the supernode.
 */
cholla_status cholla_options_set_compression_block_size(struct cholla_options *options, int64_t columns);

/**
 * Orders the pattern of a, and plans its factorization. The options may be null.
 */
cholla_status cholla_analysis_new(const struct cholla_options *options,
                                  const struct cholla_matrix *a,
                                  struct cholla_analysis **analysis);

/**
 * Frees an analysis. Its factors stay usable.
 */
void cholla_analysis_free(struct cholla_analysis *analysis);

/**
 * The entries of the exact factor, with its diagonal.
 */
cholla_status cholla_analysis_nnz_l(const struct cholla_analysis *analysis, int64_t *nnz_l);

/**
 * The sum of the squares of the exact factor's column counts: very nearly its operations.
 */
cholla_status cholla_analysis_flops(const struct cholla_analysis *analysis, double *flops);

/**
 * The bytes that a factor of this scalar type will take.
 */
cholla_status cholla_analysis_factor_bytes(const struct cholla_analysis *analysis,
                                           cholla_scalar scalar,
                                           int64_t *bytes);

/**
 * The least memory limit under which a Cholesky factor of this scalar type can be made with a scratch
 * folder, on this analysis's threads. It takes about as long as making the plan.
 */
cholla_status cholla_analysis_least_memory(const struct cholla_analysis *analysis,
                                           cholla_scalar scalar,
                                           int64_t *bytes);

/**
 * The same for an LDLT factor. Fronts and delayed columns, which depend on the numbers, may need more.
 */
cholla_status cholla_analysis_least_memory_for_ldlt(const struct cholla_analysis *analysis,
                                                    cholla_scalar scalar,
                                                    int64_t *bytes);

/**
 * The bytes of disk that a Cholesky factor of this scalar type takes under the memory limit, which are
 * none if it fits. It gives CHOLLA_OUT_OF_MEMORY if the limit is too low even with a scratch folder.
 */
cholla_status cholla_analysis_disk_bytes(const struct cholla_analysis *analysis,
                                         cholla_scalar scalar,
                                         int64_t *bytes);

/**
 * The bytes that all the factors of this analysis have written to the scratch folder so far.
 */
cholla_status cholla_analysis_disk_written_bytes(const struct cholla_analysis *analysis, int64_t *bytes);

/**
 * The bytes that they have read from it.
 */
cholla_status cholla_analysis_disk_read_bytes(const struct cholla_analysis *analysis, int64_t *bytes);

/**
 * The rows in elimination order: row k of L stands for row rows[k] of A. The length must be the
 * order of the matrix. An LDLT factor has its own order, which cholla_ldlt_permutation gives.
 */
cholla_status cholla_analysis_permutation(const struct cholla_analysis *analysis,
                                          int64_t length,
                                          int64_t *rows);

/**
 * Factors a positive definite matrix whose pattern lies within the analysed one.
 */
cholla_status cholla_cholesky_new(const struct cholla_analysis *analysis,
                                  const struct cholla_matrix *a,
                                  struct cholla_factor **factor);

/**
 * The row of a pivot that rounding alone could have made positive, as in a floating structure or a
 * graph Laplacian; or -1 if there is none.
 */
cholla_status cholla_cholesky_weak_pivot_row(const struct cholla_factor *factor, int64_t *row);

/**
 * Frees a factor.
 */
void cholla_factor_free(struct cholla_factor *factor);

/**
 * Factors another matrix whose pattern lies within the analysed one, in the same memory. If the
 * matrix cannot be factored, the factor refuses to solve until a refactorization succeeds.
 */
cholla_status cholla_factor_refactor(struct cholla_factor *factor, const struct cholla_matrix *a);

/**
 * Refactors from numbers alone, one for each entry of the analysed matrix and in its order. It saves
 * the comparison of the patterns. A single triangle has the symmetry of the factor's last matrix.
 */
cholla_status cholla_factor_refactor_values(struct cholla_factor *factor,
                                            cholla_scalar scalar,
                                            int64_t length,
                                            const void *values);

/**
 * Solves A X = B for so many columns. To solve in place, pass b and ldb for x and ldx too. A B that
 * is refused is left as it was. A singular system that has no solution gives CHOLLA_UNSUITABLE.
 */
cholla_status cholla_factor_solve(const struct cholla_factor *factor,
                                  cholla_scalar scalar,
                                  int64_t columns,
                                  const void *b,
                                  int64_t ldb,
                                  void *x,
                                  int64_t ldx);

/**
 * Solves A X = B, and refines X against a until it has full accuracy. That takes out the shifts and
 * replaced pivots of an LDLT factor. B and X have the scalar type of a, and may be the same. After a
 * failure X is as it was.
 */
cholla_status cholla_factor_solve_refined(const struct cholla_factor *factor,
                                          const struct cholla_matrix *a,
                                          int64_t columns,
                                          const void *b,
                                          int64_t ldb,
                                          void *x,
                                          int64_t ldx);

/**
 * The natural logarithm of the magnitude of the determinant, as factored. It is minus infinity if a
 * pivot of an LDLT factor is null. A semidefinite factor leaves out its fixed unknowns.
 */
cholla_status cholla_factor_log_det(const struct cholla_factor *factor, double *log_det);

/**
 * An estimate of the condition number of a in the 1-norm, from about five solves. a is the matrix that
 * was factored, without any shifts. The estimate is infinite if the solves show that a is singular.
 */
cholla_status cholla_factor_condition(const struct cholla_factor *factor,
                                      const struct cholla_matrix *a,
                                      double *condition);

/**
 * A copy of L, in the order of cholla_analysis_permutation: sorted compressed columns with 64-bit
 * indices, without the entries that are zero. That of an LDLT factor has ones on its diagonal. The call
 * fails if pivoting has changed the order or made a 2 by 2 block; cholla_ldlt_l never does. Free the copy with
 * cholla_l_free.
 */
cholla_status cholla_factor_l(const struct cholla_factor *factor,
                              struct cholla_matrix **l);

/**
 * Frees what cholla_factor_l, cholla_ldlt_l or cholla_ldlt_block_diagonal gave, with its arrays.
 */
void cholla_l_free(struct cholla_matrix *l);

/**
 * Factors a Hermitian or complex symmetric matrix, which may be indefinite or singular and may lack
 * diagonal entries. The options may be null, and so may the shifts, which are as in
 * cholla_ldlt_refactor_shifted.
 *
 * By default it uses threshold pivoting, so D has 1 by 1 and 2 by 2 blocks and P depends on the numbers.
 * The unknown of each null pivot is fixed at zero. The options signs, pivot_threshold and
 * pivot_replacement ask for static pivoting of a Hermitian matrix: P is that of the analysis, D is
 * diagonal, and a pivot that is too small or has the wrong sign is replaced.
 */
cholla_status cholla_ldlt_new(const struct cholla_options *options,
                              const struct cholla_analysis *analysis,
                              const struct cholla_matrix *a,
                              const double *shifts,
                              struct cholla_factor **factor);

/**
 * Makes a Cholesky factor if the matrix is positive definite, and otherwise an LDLT factor with these
 * options, which may be null. The try costs at most one factorization. is_ldlt gets 1 or 0, and the factor
 * is then as if cholla_ldlt_new or cholla_cholesky_new had made it.
 */
cholla_status cholla_cholesky_or_ldlt_new(const struct cholla_options *options,
                                          const struct cholla_analysis *analysis,
                                          const struct cholla_matrix *a,
                                          int32_t *is_ldlt,
                                          struct cholla_factor **factor);

/**
 * Refactors with shifts[i] added to the diagonal of each row i of a. The shifts hold for this
 * factorization alone.
 */
cholla_status cholla_ldlt_refactor_shifted(struct cholla_factor *factor,
                                           const struct cholla_matrix *a,
                                           const double *shifts);

/**
 * Changes the option stability_threshold for later factorizations.
 */
cholla_status cholla_ldlt_set_stability_threshold(struct cholla_factor *factor, double threshold);

/**
 * Solves A X = B, and refines each column against a until its componentwise backward error is at most
 * the tolerance, or it stops improving, or it has taken max_steps solves after the first. X is the best
 * iterate, whether or not that meets the tolerance, which suits the steps of an interior point method.
 * steps and backward_error get the figures of the worst columns, and may be null. B and X are as in
 * cholla_factor_solve_refined.
 */
cholla_status cholla_ldlt_solve_within(const struct cholla_factor *factor,
                                       const struct cholla_matrix *a,
                                       int64_t columns,
                                       const void *b,
                                       int64_t ldb,
                                       void *x,
                                       int64_t ldx,
                                       double tolerance,
                                       int64_t max_steps,
                                       int64_t *steps,
                                       double *backward_error);

/**
 * Sets X to G B, where G is the generalized inverse that is zero in the rows and columns of the null
 * pivots. That is the solution where there is one, but any B is taken. B and X may overlap.
 */
cholla_status cholla_ldlt_generalized_inverse(const struct cholla_factor *factor,
                                              cholla_scalar scalar,
                                              int64_t columns,
                                              const void *b,
                                              int64_t ldb,
                                              void *x,
                                              int64_t ldx);

/**
 * The order minus the number of null pivots. Static pivoting finds none, since it replaces them.
 */
cholla_status cholla_ldlt_rank(const struct cholla_factor *factor, int64_t *rank);

/**
 * Writes a basis of the null space to Z, whose columns must be as many as the order minus the rank. Each
 * is 1 in the row of one null pivot, and 0 in those of the others.
 */
cholla_status cholla_ldlt_null_space(const struct cholla_factor *factor,
                                     cholla_scalar scalar,
                                     int64_t columns,
                                     void *z,
                                     int64_t ldz);

/**
 * Writes one number, the determinant over its magnitude: 1 or -1, a complex number of modulus one for a
 * complex symmetric matrix, or zero for a singular one.
 */
cholla_status cholla_ldlt_determinant_sign(const struct cholla_factor *factor,
                                           cholla_scalar scalar,
                                           void *sign);

/**
 * 1 if the last matrix was taken as complex symmetric, and 0 if as Hermitian, which every real one is.
 */
cholla_status cholla_ldlt_is_complex_symmetric(const struct cholla_factor *factor, int32_t *is_symmetric);

/**
 * How many pivots static pivoting replaced in the last factorization.
 */
cholla_status cholla_ldlt_perturbed_pivots(const struct cholla_factor *factor, int64_t *count);

/**
 * How often the last factorization delayed a column to a later panel. A column may count several times.
 */
cholla_status cholla_ldlt_delayed_pivots(const struct cholla_factor *factor, int64_t *count);

/**
 * How many 2 by 2 blocks D has.
 */
cholla_status cholla_ldlt_two_by_two_pivots(const struct cholla_factor *factor, int64_t *count);

/**
 * The entries of L that are stored, with those that delays have added.
 */
cholla_status cholla_ldlt_stored_entries(const struct cholla_factor *factor, int64_t *count);

/**
 * The bytes that L and D take now.
 */
cholla_status cholla_ldlt_factor_bytes(const struct cholla_factor *factor, int64_t *bytes);

/**
 * How many eigenvalues are positive, negative and zero, with any shifts and replaced pivots. The call
 * fails for a complex symmetric matrix, which has no inertia.
 */
cholla_status cholla_ldlt_inertia_with_zeros(const struct cholla_factor *factor,
                                             int64_t *positive,
                                             int64_t *negative,
                                             int64_t *zero);

/**
 * Like cholla_ldlt_inertia_with_zeros, for two counts whose sum is the order. The call fails if a pivot
 * is null.
 */
cholla_status cholla_ldlt_inertia(const struct cholla_factor *factor, int64_t *positive, int64_t *negative);

/**
 * Succeeds if a itself has the inertia as factored, and gives CHOLLA_UNSUITABLE if that is in doubt.
 * Under static pivoting a singular matrix is always in doubt. Under threshold pivoting the rows of null
 * pivots are left out of the test.
 */
cholla_status cholla_ldlt_verify_inertia(const struct cholla_factor *factor, const struct cholla_matrix *a);

/**
 * Like cholla_ldlt_verify_inertia, but it also accepts a matrix that is too ill-conditioned to verify if
 * the factor is stable: under threshold pivoting without shifts, or for a quasi-definite matrix with no
 * replaced pivot. The deviation is the fraction of an error that a step of refinement leaves. It is 1 if
 * the inertia was accepted without being verified.
 */
cholla_status cholla_ldlt_check_inertia(const struct cholla_factor *factor,
                                        const struct cholla_matrix *a,
                                        double *deviation);

/**
 * The rows in elimination order: row k of L and of D stands for row rows[k] of A. Under threshold
 * pivoting it changes with each factorization. The length must be the order of the matrix.
 */
cholla_status cholla_ldlt_permutation(const struct cholla_factor *factor, int64_t length, int64_t *rows);

/**
 * A copy of L with ones on its diagonal, in the order of cholla_ldlt_permutation and in the form of
 * cholla_factor_l. Free it with cholla_l_free.
 */
cholla_status cholla_ldlt_l(const struct cholla_factor *factor, struct cholla_matrix **l);

/**
 * A copy of D with both triangles of its 2 by 2 blocks, in the same order and form. A null pivot is a
 * stored zero. Free it with cholla_l_free.
 */
cholla_status cholla_ldlt_block_diagonal(const struct cholla_factor *factor, struct cholla_matrix **d);

/**
 * The diagonal of D, in the order of cholla_analysis_permutation. The length must be the order of the
 * matrix. The call fails if pivoting has changed the order or made a 2 by 2 block, which static pivoting
 * never does, and for a complex symmetric matrix.
 */
cholla_status cholla_ldlt_d(const struct cholla_factor *factor, int64_t length, double *d);

/**
 * Analyses a, and eliminates all rows but the kept ones, of which there are length. Row k of S stands
 * for row kept[k] of A. The options may be null.
 */
cholla_status cholla_schur_new(const struct cholla_options *options,
                               const struct cholla_matrix *a,
                               int64_t length,
                               const int64_t *kept,
                               struct cholla_schur **schur);

/**
 * Frees a Schur complement.
 */
void cholla_schur_free(struct cholla_schur *schur);

/**
 * Becomes the Schur complement of another matrix whose pattern lies within the analysed one.
 */
cholla_status cholla_schur_refactor(struct cholla_schur *schur, const struct cholla_matrix *a);

/**
 * An estimate of the condition number of A11 in the 1-norm. a is the whole matrix that was factored.
 */
cholla_status cholla_schur_condition(const struct cholla_schur *schur,
                                     const struct cholla_matrix *a,
                                     double *condition);

/**
 * Copies out S, with both triangles: a row and a column for each kept row.
 */
cholla_status cholla_schur_complement(const struct cholla_schur *schur,
                                      cholla_scalar scalar,
                                      void *s,
                                      int64_t lds);

/**
 * C = B2 - A21 inv(A11) B1: the right-hand sides for S. B has the rows of A, and C those of S. They
 * may overlap.
 */
cholla_status cholla_schur_condense(const struct cholla_schur *schur,
                                    cholla_scalar scalar,
                                    int64_t columns,
                                    const void *b,
                                    int64_t ldb,
                                    void *c,
                                    int64_t ldc);

/**
 * The whole X, from the B that was condensed and the solution Y of S Y = C. X gets Y in the kept rows,
 * and inv(A11) (B1 - A12 Y) in the others. B and X have the rows of A, and Y those of S. They may overlap.
 */
cholla_status cholla_schur_expand(const struct cholla_schur *schur,
                                  cholla_scalar scalar,
                                  int64_t columns,
                                  const void *b,
                                  int64_t ldb,
                                  const void *y,
                                  int64_t ldy,
                                  void *x,
                                  int64_t ldx);

/**
 * Computes the selected inverse from a factor. It takes twice the operations of the factorization, and
 * about as much memory as the factor. For an LDLT factor A includes any shifts and replaced pivots, and
 * a singular one gives CHOLLA_UNSUITABLE. A semidefinite factor gives entries of the pseudo-inverse.
 */
cholla_status cholla_inverse_new(const struct cholla_factor *factor, struct cholla_inverse **inverse);

/**
 * Frees a selected inverse.
 */
void cholla_inverse_free(struct cholla_inverse *inverse);

/**
 * Becomes the selected inverse of a factor of the same scalar type; in the same memory, if the
 * analysis is the same. Any constraints are dropped.
 */
cholla_status cholla_inverse_recompute(struct cholla_inverse *inverse, const struct cholla_factor *factor);

/**
 * The diagonal of inv(A). The length must be the order of the matrix. The call fails if A is complex
 * symmetric, since that diagonal is not real.
 */
cholla_status cholla_inverse_diagonal(const struct cholla_inverse *inverse, int64_t length, double *diagonal);

/**
 * The diagonal of inv(A) in the scalar type of A, whatever its symmetry. The length must be the order of
 * the matrix.
 */
cholla_status cholla_inverse_complex_diagonal(const struct cholla_inverse *inverse,
                                              cholla_scalar scalar,
                                              int64_t length,
                                              void *diagonal);

/**
 * Writes a number of inv(A) for each entry of the pattern, in the pattern's order. A itself will do.
 * An entry that is not among the selected ones gives CHOLLA_OUTSIDE_PATTERN.
 */
cholla_status cholla_inverse_on_pattern(const struct cholla_inverse *inverse,
                                        const struct cholla_matrix *pattern,
                                        cholla_scalar scalar,
                                        void *values);

/**
 * Sets values[k] to the entry of inv(A) at (rows[k], columns[k]), for each k below length. Entries that
 * are not among the selected ones come from solves with the factor, which must be the one that the
 * inverse was last computed from, unchanged since.
 */
cholla_status cholla_inverse_entries(const struct cholla_inverse *inverse,
                                     const struct cholla_factor *factor,
                                     int64_t length,
                                     const int64_t *rows,
                                     const int64_t *columns,
                                     cholla_scalar scalar,
                                     void *values);

/**
 * Factors a positive semidefinite matrix, such as the precision of an intrinsic prior. Diagonal entries
 * may be absent. The unknown of each null pivot is fixed at zero, which solves a consistent system. A
 * pivot is null if it is at most pivot_threshold times its diagonal entry. With a threshold of 0 it is
 * null if rounding could have made it, which suits most matrices.
 */
cholla_status cholla_semidefinite_new(const struct cholla_analysis *analysis,
                                      const struct cholla_matrix *a,
                                      double pivot_threshold,
                                      struct cholla_factor **factor);

/**
 * The order minus the number of null pivots.
 */
cholla_status cholla_semidefinite_rank(const struct cholla_factor *factor, int64_t *rank);

/**
 * The natural logarithm of the generalised determinant: the product of the eigenvalues that are not zero.
 */
cholla_status cholla_semidefinite_log_pseudo_det(const struct cholla_factor *factor, double *log_det);

/**
 * X = pinv(A) B: the least squares solution of least norm, for any B. B and X may overlap.
 */
cholla_status cholla_semidefinite_solve_minimum_norm(const struct cholla_factor *factor,
                                                     cholla_scalar scalar,
                                                     int64_t columns,
                                                     const void *b,
                                                     int64_t ldb,
                                                     void *x,
                                                     int64_t ldx);

/**
 * Turns each column of independent standard normal numbers Z into a draw X with mean zero and covariance
 * inv(A), or pinv(A) for a semidefinite factor. It refuses an LDLT factor. Z and X may overlap.
 */
cholla_status cholla_factor_sample(const struct cholla_factor *factor,
                                   cholla_scalar scalar,
                                   int64_t columns,
                                   const void *z,
                                   int64_t ldz,
                                   void *x,
                                   int64_t ldx);

/**
 * Conditions a Cholesky or a semidefinite factor on C x = e, by kriging. The dense C has so many rows, in
 * any units, and a column for each row of A. e has a number for each row of C. The call gives
 * CHOLLA_UNSUITABLE if the rows are not independent, or if a null vector of A satisfies C x = 0.
 */
cholla_status cholla_constrained_new(const struct cholla_factor *factor,
                                     cholla_scalar scalar,
                                     int64_t rows,
                                     const void *c,
                                     int64_t ldc,
                                     const void *e,
                                     struct cholla_constrained **constrained);

/**
 * The same for a sparse C in compressed rows. Row i has the entries from starts[i] up to starts[i + 1], and
 * indices holds their columns.
 */
cholla_status cholla_constrained_new_sparse(const struct cholla_factor *factor,
                                            cholla_scalar scalar,
                                            int64_t rows,
                                            const int64_t *starts,
                                            const int64_t *indices,
                                            const void *values,
                                            const void *e,
                                            struct cholla_constrained **constrained);

/**
 * Frees what cholla_constrained_new or cholla_constrained_new_sparse made.
 */
void cholla_constrained_free(struct cholla_constrained *constrained);

/**
 * The mean X for each column of B, a canonical vector. It minimises x' A x / 2 - b' x where C x = e. B and
 * X may overlap.
 */
cholla_status cholla_constrained_mean(const struct cholla_constrained *constrained,
                                      const struct cholla_factor *factor,
                                      cholla_scalar scalar,
                                      int64_t columns,
                                      const void *b,
                                      int64_t ldb,
                                      void *x,
                                      int64_t ldx);

/**
 * Turns each column of independent standard normal numbers Z into a draw X that satisfies C x = e. The
 * draws include the mean for the one canonical vector b, which is zero if b is null. Any may overlap.
 */
cholla_status cholla_constrained_sample(const struct cholla_constrained *constrained,
                                        const struct cholla_factor *factor,
                                        cholla_scalar scalar,
                                        const void *b,
                                        int64_t columns,
                                        const void *z,
                                        int64_t ldz,
                                        void *x,
                                        int64_t ldx);

/**
 * The natural logarithm of the determinant of Z' A Z, where Z is an orthonormal basis of the null space of C.
 */
cholla_status cholla_constrained_log_det(const struct cholla_constrained *constrained,
                                         const struct cholla_factor *factor,
                                         double *log_det);

/**
 * Like cholla_inverse_new, with the covariance under the constraints in place of inv(A). Its diagonal
 * holds the marginal variances.
 */
cholla_status cholla_constrained_inverse(const struct cholla_constrained *constrained,
                                         const struct cholla_factor *factor,
                                         struct cholla_inverse **inverse);

/**
 * Factors a positive definite matrix. If that breaks down it factors again with a smaller tolerance, and
 * in the end exactly. Unless the options have a compression tolerance or block size, a matrix that would
 * not gain gets an exact factor in single precision, whose solutions are refined in the same way.
 *
 * The options and the analysis may each be null. Without an analysis it makes one from the options, which
 * is the fastest way. With one, it reads only the two options of compression. If neither is set, it takes
 * those of an analysis that came from cholla_compressed_analysis.
 */
cholla_status cholla_compressed_new(const struct cholla_options *options,
                                    const struct cholla_analysis *analysis,
                                    const struct cholla_matrix *a,
                                    struct cholla_compressed **factor);

/**
 * Frees a compressed factor.
 */
void cholla_compressed_free(struct cholla_compressed *factor);

/**
 * Makes a handle, for cholla_analysis_free, of the analysis that the factor follows. That has the clusters
 * of rows, which other compressed factors can share. It serves every other kind of factor too.
 */
cholla_status cholla_compressed_analysis(const struct cholla_compressed *factor,
                                         struct cholla_analysis **analysis);

/**
 * Factors another matrix whose pattern lies within the analysed one, with the same clusters and the first
 * tolerance. If the matrix cannot be factored, the factor refuses to solve until a refactorization succeeds.
 */
cholla_status cholla_compressed_refactor(struct cholla_compressed *factor, const struct cholla_matrix *a);

/**
 * Solves A X = B to the backward error of a direct solve. The columns iterate together. If they stall it
 * replaces the factor by a more accurate one, so no other thread may use the handle meanwhile. iterations
 * and backward_error get the steps of refinement and the normwise error of the worst columns, and may be
 * null. B and X may overlap. After a failure X is as it was.
 */
cholla_status cholla_compressed_solve_refined(struct cholla_compressed *factor,
                                              cholla_scalar scalar,
                                              int64_t columns,
                                              const void *b,
                                              int64_t ldb,
                                              void *x,
                                              int64_t ldx,
                                              int64_t *iterations,
                                              double *backward_error);

/**
 * Solves as cholla_compressed_solve_refined does, but never replaces the factor, so threads can share it.
 * It gives CHOLLA_NOT_CONVERGED if the iteration stalls, or if the factor cannot show that A is definite.
 */
cholla_status cholla_compressed_solve(const struct cholla_compressed *factor,
                                      cholla_scalar scalar,
                                      int64_t columns,
                                      const void *b,
                                      int64_t ldb,
                                      void *x,
                                      int64_t ldx);

/**
 * Sets the vector z to about inv(A) r, by one solve with the factor as it is. That is the preconditioner for
 * the caller's own iteration. The length must be the order of the matrix. r and z may overlap.
 */
cholla_status cholla_compressed_precondition(const struct cholla_compressed *factor,
                                             cholla_scalar scalar,
                                             int64_t length,
                                             const void *r,
                                             void *z);

/**
 * An estimate of the condition number of A in the 1-norm, from a few refined solves. They may replace the
 * factor.
 */
cholla_status cholla_compressed_condition(struct cholla_compressed *factor, double *condition);

/**
 * The natural logarithm of the determinant. A compressed factor does not give it, so this makes an exact
 * one temporarily. It gives CHOLLA_OUT_OF_MEMORY if the two do not fit together.
 */
cholla_status cholla_compressed_log_det(const struct cholla_compressed *factor, double *log_det);

/**
 * The tolerance of the present factor, or -1 if that is not compressed.
 */
cholla_status cholla_compressed_tolerance(const struct cholla_compressed *factor, double *tolerance);

/**
 * Its entries over those that the exact factor stores, or -1 if it is not compressed.
 */
cholla_status cholla_compressed_entries_kept(const struct cholla_compressed *factor, double *share);

/**
 * The operations that made it over those of the exact factorization, or -1 if it is not compressed. Those
 * that compress the blocks count too, so this may be above one.
 */
cholla_status cholla_compressed_operations_kept(const struct cholla_compressed *factor, double *share);

/**
 * The bytes that it takes, or -1 if it is not compressed.
 */
cholla_status cholla_compressed_factor_bytes(const struct cholla_compressed *factor, int64_t *bytes);

/**
 * Why the first factor of this matrix was given up, if it was. The present one then has a smaller
 * tolerance, or is exact and in double precision.
 */
cholla_status cholla_compressed_fallback(const struct cholla_compressed *factor, cholla_fallback *cause);

/**
 * As cholla_cholesky_weak_pivot_row. Only an exact factor in double precision can have such a pivot.
 */
cholla_status cholla_compressed_weak_pivot_row(const struct cholla_compressed *factor, int64_t *row);

/**
 * The threads for a process of an MPI job that factors by itself: `CHOLLA_NUM_THREADS`, or else
 * `OMP_NUM_THREADS`, or else its cores over the processes that the launcher has started on its machine. It
 * needs no MPI.
 */
cholla_status cholla_mpi_default_threads(int64_t *threads);

/**
 * Copies a communicator of the MPI that the program has initialized. Pass an MPI_Comm as (uintptr_t)comm.
 * Unless MPI has MPI_THREAD_SERIALIZED, only the thread that initialized it may use the copy. Collective.
 */
cholla_status cholla_mpi_comm_new(uintptr_t comm, struct cholla_mpi_comm **ranks);

/**
 * Frees the handle. The copy of the communicator lasts until its analyses and factors are freed too, which
 * every rank should do before MPI_Finalize.
 */
void cholla_mpi_comm_free(struct cholla_mpi_comm *ranks);

/**
 * This rank's threads, unless the options set them: `CHOLLA_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else
 * the cores that it may use over the ranks that may use the same ones.
 */
cholla_status cholla_mpi_comm_threads(const struct cholla_mpi_comm *ranks, int64_t *threads);

/**
 * The bytes that this rank has sent through it so far.
 */
cholla_status cholla_mpi_comm_sent_bytes(const struct cholla_mpi_comm *ranks, int64_t *bytes);

/**
 * Orders the pattern, and plans its factorization across the ranks. This rank has so many consecutive rows,
 * which may be none, and the ranges of the ranks follow each other. Here and in later calls, a holds those
 * rows in the layout CHOLLA_ROWS or CHOLLA_SYMMETRIC_ROWS. So it has rows + 1 starts, while its order and its
 * indices are those of the whole matrix.
 *
 * The options may be null. The threads and the memory limit are each rank's own, and the other options are
 * those of rank 0. A device and a scratch folder are refused. Collective.
 */
cholla_status cholla_mpi_analysis_new(const struct cholla_mpi_comm *ranks,
                                      const struct cholla_options *options,
                                      int64_t rows,
                                      const struct cholla_matrix *a,
                                      struct cholla_mpi_analysis **analysis);

/**
 * Frees an analysis. Its factors stay usable.
 */
void cholla_mpi_analysis_free(struct cholla_mpi_analysis *analysis);

/**
 * As cholla_analysis_nnz_l, for the whole factor.
 */
cholla_status cholla_mpi_analysis_nnz_l(const struct cholla_mpi_analysis *analysis, int64_t *nnz_l);

/**
 * As cholla_analysis_flops, for the whole factor.
 */
cholla_status cholla_mpi_analysis_flops(const struct cholla_mpi_analysis *analysis, double *flops);

/**
 * The most bytes that a factor of this scalar type will take on any rank, without the buffer for messages.
 */
cholla_status cholla_mpi_analysis_rank_factor_bytes(const struct cholla_mpi_analysis *analysis,
                                                    cholla_scalar scalar,
                                                    int64_t *bytes);

/**
 * Factors a positive definite matrix whose pattern lies within the analysed one. Collective.
 */
cholla_status cholla_mpi_cholesky_new(const struct cholla_mpi_analysis *analysis,
                                      const struct cholla_matrix *a,
                                      struct cholla_mpi_factor **factor);

/**
 * Factors a quasi-definite matrix. The options must ask for static pivoting, as the signs of this rank's
 * rows do. Threshold pivoting is not available across ranks. Collective.
 */
cholla_status cholla_mpi_ldlt_new(const struct cholla_options *options,
                                  const struct cholla_mpi_analysis *analysis,
                                  const struct cholla_matrix *a,
                                  struct cholla_mpi_factor **factor);

/**
 * Frees a factor.
 */
void cholla_mpi_factor_free(struct cholla_mpi_factor *factor);

/**
 * As cholla_factor_refactor. It is fastest if the rows are stored as the analysed ones were. Collective.
 */
cholla_status cholla_mpi_factor_refactor(struct cholla_mpi_factor *factor, const struct cholla_matrix *a);

/**
 * Refactors from numbers alone, one for each entry of this rank's analysed rows and in their order. A single
 * triangle stands for a Hermitian matrix. Collective.
 */
cholla_status cholla_mpi_factor_refactor_values(struct cholla_mpi_factor *factor,
                                                cholla_scalar scalar,
                                                int64_t length,
                                                const void *values);

/**
 * Refactors an LDLT factor with shifts[i] added to the diagonal of this rank's row i. Collective.
 */
cholla_status cholla_mpi_ldlt_refactor_shifted(struct cholla_mpi_factor *factor,
                                               const struct cholla_matrix *a,
                                               const double *shifts);

/**
 * Solves A X = B for so many columns, which must be the same on all ranks. B and X may overlap. Collective.
 */
cholla_status cholla_mpi_factor_solve(const struct cholla_mpi_factor *factor,
                                      cholla_scalar scalar,
                                      int64_t columns,
                                      const void *b,
                                      int64_t ldb,
                                      void *x,
                                      int64_t ldx);

/**
 * As cholla_factor_solve_refined. Every rank holds whole columns meanwhile. Collective.
 */
cholla_status cholla_mpi_factor_solve_refined(const struct cholla_mpi_factor *factor,
                                              const struct cholla_matrix *a,
                                              int64_t columns,
                                              const void *b,
                                              int64_t ldb,
                                              void *x,
                                              int64_t ldx);

/**
 * The natural logarithm of the magnitude of the determinant, with any shifts and replaced pivots.
 */
cholla_status cholla_mpi_factor_log_det(const struct cholla_mpi_factor *factor, double *log_det);

/**
 * How many eigenvalues are positive and negative, with any shifts and replaced pivots.
 */
cholla_status cholla_mpi_factor_inertia(const struct cholla_mpi_factor *factor,
                                        int64_t *positive,
                                        int64_t *negative);

/**
 * How many pivots static pivoting replaced in the last factorization, on all ranks.
 */
cholla_status cholla_mpi_factor_perturbed_pivots(const struct cholla_mpi_factor *factor, int64_t *count);

/**
 * The number of the CUDA GPU that shares the factorizations, or -1 if the CPU does them alone.
 */
cholla_status cholla_factor_device(const struct cholla_factor *factor, int64_t *gpu);

/**
 * The number of the CUDA GPU on which the solves run, or -1 if they run on the CPU.
 */
cholla_status cholla_factor_solve_device(const struct cholla_factor *factor, int64_t *gpu);

/**
 * Writes why a Cholesky factor is computed on the CPU though a device was asked for, or else why its solves
 * run there. The text is empty if there is no such reason. It is cut to `capacity` bytes with its null.
 */
cholla_status cholla_factor_device_reason(const struct cholla_factor *factor, int64_t capacity, char *text);

/**
 * Like cholla_factor_solve, where b and x are device pointers. `stream` is a cudaStream_t or a CUstream of
 * their GPU, or null for the legacy default stream. The solve starts after the work that this stream has been
 * given so far, and X is complete when the call returns. Neither array crosses the bus if it lies on the GPU
 * of cholla_factor_solve_device.
 */
cholla_status cholla_factor_solve_on_device(const struct cholla_factor *factor,
                                            cholla_scalar scalar,
                                            int64_t columns,
                                            const void *b,
                                            int64_t ldb,
                                            void *x,
                                            int64_t ldx,
                                            void *stream);

/**
 * Like cholla_factor_refactor_values, where `values` is a device pointer. They are copied to the host after
 * the work that `stream` has been given so far.
 */
cholla_status cholla_factor_refactor_values_on_device(struct cholla_factor *factor,
                                                      cholla_scalar scalar,
                                                      int64_t length,
                                                      const void *values,
                                                      void *stream);

#ifdef __cplusplus
}
#endif

#endif
