/* Any Cholesky solver of PETSc, on any number of ranks. It prints one JSON object, with the keys of peer.h.
 *
 * Usage: mpiexec -n RANKS petsc -matrix FILE -solver TYPE -repeat COUNT [OPTIONS OF PETSC]
 *
 * A time is that of the slowest rank, and peak_mb is the peak resident size of the largest one. */
#include <petscmat.h>
#include <sys/resource.h>

static double greatest(double own) {
    double all;
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_MAX, PETSC_COMM_WORLD);
    return all;
}

/* Declares `name` as the least time of so many calls. */
#define FASTEST(name, count, call)                        \
    double name = INFINITY;                               \
    for (PetscInt k = 0; k < (count); k++) {              \
        MPI_Barrier(PETSC_COMM_WORLD);                    \
        const double start = MPI_Wtime();                 \
        PetscCall(call);                                  \
        name = fmin(name, greatest(MPI_Wtime() - start)); \
    }

int main(int argc, char **argv) {
    char path[PETSC_MAX_PATH_LEN] = "", solver[32] = "";
    PetscInt repeat = 3, first, end;
    PetscReal norm_a, norm_x, norm_b, norm_r;
    PetscViewer file;
    Mat a, factor;
    Vec x, b, r;
    MatInfo info;
    struct rusage usage;

    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(PetscOptionsGetString(NULL, NULL, "-matrix", path, sizeof path, NULL));
    PetscCall(PetscOptionsGetString(NULL, NULL, "-solver", solver, sizeof solver, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-repeat", &repeat, NULL));
    PetscCall(PetscViewerBinaryOpen(PETSC_COMM_WORLD, path, FILE_MODE_READ, &file));
    PetscCall(MatCreate(PETSC_COMM_WORLD, &a));
    PetscCall(MatSetFromOptions(a));
    PetscCall(MatLoad(a, file));
    PetscCall(PetscViewerDestroy(&file));
    /* With this mark MUMPS does not pivot. */
    PetscCall(MatSetOption(a, MAT_SPD, PETSC_TRUE));
    PetscCall(MatSetErrorIfFailure(a, PETSC_TRUE));
    PetscCall(MatCreateVecs(a, &x, &b));
    PetscCall(VecDuplicate(b, &r));
    PetscCall(VecGetOwnershipRange(b, &first, &end));
    for (PetscInt i = first; i < end; i++) PetscCall(VecSetValue(b, i, 1.0 + (i % 7) / 7.0, INSERT_VALUES));
    PetscCall(VecAssemblyBegin(b));
    PetscCall(VecAssemblyEnd(b));

    PetscCall(MatGetFactor(a, solver, MAT_FACTOR_CHOLESKY, &factor));
    FASTEST(analyze_s, 1, MatCholeskyFactorSymbolic(factor, a, NULL, NULL));
    FASTEST(factor_s, 1, MatCholeskyFactorNumeric(factor, a, NULL));
    FASTEST(refactor_s, repeat, MatCholeskyFactorNumeric(factor, a, NULL));
    FASTEST(solve_s, 3 * repeat, MatSolve(factor, b, x));
    getrusage(RUSAGE_SELF, &usage);
    const double peak_mb = greatest(usage.ru_maxrss / 1024.0);
    PetscCall(MatGetInfo(factor, MAT_GLOBAL_SUM, &info));
    PetscCall(MatDestroy(&factor));

    /* |b - A x| / (|A| |x| + |b|), in the infinity norm, which PETSc has only for aij. */
    PetscCall(MatConvert(a, MATAIJ, MAT_INPLACE_MATRIX, &a));
    PetscCall(MatResidual(a, b, x, r));
    PetscCall(MatNorm(a, NORM_INFINITY, &norm_a));
    PetscCall(VecNorm(x, NORM_INFINITY, &norm_x));
    PetscCall(VecNorm(b, NORM_INFINITY, &norm_b));
    PetscCall(VecNorm(r, NORM_INFINITY, &norm_r));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD,
                          "{\"analyze_s\":%e,\"factor_s\":%e,\"refactor_s\":%e,\"solve_s\":%e,\"peak_mb\":%e,"
                          "\"nnz_l\":%e,\"backward_error\":%e}\n",
                          analyze_s, factor_s, refactor_s, solve_s, peak_mb, info.nz_used,
                          (double)(norm_r / (norm_a * norm_x + norm_b))));
    PetscCall(VecDestroy(&r));
    PetscCall(VecDestroy(&x));
    PetscCall(VecDestroy(&b));
    PetscCall(MatDestroy(&a));
    return PetscFinalize();
}
