/* CHOLMOD's rank-1 update and downdate, by the vectors and the protocol of `cholla-bench update`.
 *
 * Usage: cholmod_update FILE.csc REPEAT */
#include <cholmod.h>
#include "tools.h"

enum { SPRINGS = 20 };

static cholmod_common common;

/* e_i - e_j in elimination order, for the first entry (i, j) off the diagonal from a position on. */
static cholmod_sparse *spring(Matrix *a, int position, const int *step) {
    for (int j = 0; j < a->n; j++)
        for (int p = a->colptr[j]; p < a->colptr[j + 1]; p++) {
            if (p < position || a->row[p] == j) continue;
            cholmod_sparse *w = cholmod_allocate_sparse(a->n, 1, 2, 1, 1, 0, CHOLMOD_REAL, &common);
            require(w != NULL, "cholmod_allocate_sparse");
            int *starts = w->p, *rows = w->i, last = step[j] > step[a->row[p]];
            double *values = w->x;
            starts[0] = 0, starts[1] = 2;
            rows[last] = step[j], values[last] = -1;
            rows[!last] = step[a->row[p]], values[!last] = 1;
            return w;
        }
    require(0, "finding an entry off the diagonal");
    return NULL;
}

static void change(int is_update, cholmod_sparse **springs, int count, cholmod_factor *l) {
    for (int k = 0; k < count; k++)
        require(cholmod_updown(is_update, springs[k], l, &common) && common.status == CHOLMOD_OK, "cholmod_updown");
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: cholmod_update FILE.csc REPEAT");
    Matrix a = read_matrix(argv[1]);
    int repeat = atoi(argv[2]);
    cholmod_start(&common);
    common.nmethods = 1;
    common.method[0].ordering = CHOLMOD_METIS;
    cholmod_sparse view = {.nrow = a.n, .ncol = a.n, .nzmax = a.nnz, .p = a.colptr, .i = a.row,
                           .x = a.value, .stype = -1, .itype = CHOLMOD_INT, .xtype = CHOLMOD_REAL,
                           .dtype = CHOLMOD_DOUBLE, .sorted = 1, .packed = 1};
    cholmod_factor *l = cholmod_analyze(&view, &common);
    require(l && cholmod_factorize(&view, l, &common) && common.status == CHOLMOD_OK, "factoring");

    int *step = malloc(a.n * sizeof *step), *order = l->Perm;
    for (int k = 0; k < a.n; k++) step[order[k]] = k;
    cholmod_sparse *springs[SPRINGS];
    for (int k = 0; k < SPRINGS; k++) springs[k] = spring(&a, (int64_t)a.nnz * k / SPRINGS, step);

    /* The first update makes the factor a simplicial LDL'. */
    FASTEST(setup_s, 1, change(1, springs, 1, l));
    require(!l->is_super && !l->is_ll, "converting the factor");
    FASTEST(update_s, repeat, change(1, springs, SPRINGS, l));
    double log_det = 0;
    for (int j = 0; j < a.n; j++) log_det += log(((double *)l->x)[((int *)l->p)[j]]);
    FASTEST(downdate_s, repeat, change(0, springs, SPRINGS, l));
    printf("{\"setup_s\":%g,\"update_s\":%g,\"downdate_s\":%g,\"log_det\":%.17g}\n",
           setup_s, update_s / SPRINGS, downdate_s / SPRINGS, log_det);
}
