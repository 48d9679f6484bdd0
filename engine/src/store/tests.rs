//! The count of memory, and the blocks of D.

use cholla_support::system_memory::MemoryLimit;
use num_complex::Complex64;

use super::{Allowance, DiagonalBlock};
use crate::Error;

#[test]
fn the_allowance_counts_exactly_what_its_vectors_hold() {
    const LIMIT: u64 = 100_000;
    let limit = MemoryLimit::new(Some(LIMIT));
    let allowance = Allowance::new(&limit, 1000);
    let used = || {
        let Err(Error::FactorTooLarge { needed, .. }) = allowance.take(LIMIT) else { panic!() };
        allowance.give_back(LIMIT);
        (needed - LIMIT) as usize
    };
    let (mut vector, mut moves) = (Vec::new(), 0);
    for len in (5..10_000).step_by(7) {
        let before = vector.capacity();
        allowance.lengthen(&mut vector, len, 0u32).unwrap();
        assert_eq!((vector.len(), used()), (len, 1000 + 4 * vector.capacity()));
        assert!(vector.capacity() <= 8.max(len + len / 4));
        assert_eq!(vector.capacity() > before, len > before);
        moves += usize::from(vector.capacity() > before);
    }
    assert!(moves < 40, "the vector grew {moves} times");
    allowance.release(vector);
    assert_eq!(used(), 1000);
    assert!(allowance.reserve(&mut Vec::<u8>::new(), 99_001).is_err());
}

#[test]
fn a_block_has_the_signs_and_the_product_of_its_eigenvalues() {
    let (sin, cos) = 0.6f64.sin_cos();
    for (first, second, negative) in [(3.0, 5.0, 0), (3.0, -5.0, 1), (-3.0, -5.0, 2)] {
        let diagonal = |x: f64, y: f64| Complex64::from(x * cos * cos + y * sin * sin);
        let off = Complex64::cis(1.0) * (first - second) * sin * cos;
        let entries = [diagonal(first, second), off, off.conj(), diagonal(second, first)];
        let block = DiagonalBlock::Pair(entries);
        assert_eq!(block.negative_eigenvalues(), negative);
        let determinant = block.relative_determinant() * block.size().powi(2);
        assert!((determinant - first * second).norm() < 1e-13);
    }
}
