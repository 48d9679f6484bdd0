// Batched kronmult. This file follows kernels.cu, whose definitions it uses.

// One product along one index, (I x A x I) x, where the second identity has order `inner`. Both `a`
// and `x` are offsets among the scalars. It is also in kronmult.rs.
struct Term { Row a, rows, columns, inner, x; };

#if COMPLEX
INLINE Scalar plus_product(Scalar sum, Scalar x, Scalar y) {
    return {sum.re + x.re * y.re - x.im * y.im, sum.im + x.im * y.re + x.re * y.im};
}
#else
INLINE Scalar plus_product(Scalar sum, Scalar x, Scalar y) { return sum + x * y; }
#endif

// One step of every item. Its results are `count` vectors end to end from `first`, and a thread takes
// one entry, so items of any sizes fill the GPU equally well. Vector v ends at ends[v], and is the sum
// of the terms up to term_ends[v]. Neighbouring threads read neighbouring entries of x or of A.
KERNEL kronmult_step(Scalar* scalars, Long first, const Row* ends, const Row* term_ends, Long count,
                     const Term* terms) {
    Long entry = own_row();
    if (entry >= ends[count - 1]) return;
    int vector = count_less(ends, (int)count, (Row)entry + 1);
    Row at = (Row)entry - (vector ? ends[vector - 1] : 0);
    Scalar sum = from_real(0);
    for (Row index = vector ? term_ends[vector - 1] : 0; index < term_ends[vector]; index++) {
        Term term = terms[index];
        Row line = at / term.inner;
        const Scalar* a = scalars + term.a + line % term.rows;
        const Scalar* x = scalars + term.x + (Long)(line / term.rows) * term.columns * term.inner + at % term.inner;
        for (Long column = 0; column < term.columns; column++)
            sum = plus_product(sum, a[column * term.rows], x[column * term.inner]);
    }
    scalars[first + entry] = sum;
}
