// Solvers for Eigen, over cholla's C interface. It needs C++11.
//
//   Eigen::SimplicialLLT<Matrix> or Eigen::CholmodSupernodalLLT<Matrix>  becomes  cholla::LLT<Matrix>
//   Eigen::SimplicialLDLT<Matrix>                                        becomes  cholla::LDLT<Matrix>

#ifndef CHOLLA_EIGEN_HPP
#define CHOLLA_EIGEN_HPP

#include <cholla.h>

#include <Eigen/OrderingMethods>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace cholla {
namespace detail {

template <typename Scalar> struct ScalarType;
template <> struct ScalarType<float> { enum { value = CHOLLA_FLOAT }; };
template <> struct ScalarType<double> { enum { value = CHOLLA_DOUBLE }; };
template <> struct ScalarType<std::complex<float>> { enum { value = CHOLLA_COMPLEX_FLOAT }; };
template <> struct ScalarType<std::complex<double>> { enum { value = CHOLLA_COMPLEX_DOUBLE }; };

template <typename Ordering> struct IsNatural : std::false_type {};
template <typename Index> struct IsNatural<Eigen::NaturalOrdering<Index>> : std::true_type {};

struct Free {
  void operator()(cholla_options* options) const { cholla_options_free(options); }
  void operator()(cholla_analysis* analysis) const { cholla_analysis_free(analysis); }
  void operator()(cholla_factor* factor) const { cholla_factor_free(factor); }
  void operator()(cholla_matrix* l) const { cholla_l_free(l); }
};

template <typename T> using Handle = std::unique_ptr<T, Free>;

/// For a call that has no result to give, and no way to say so.
[[noreturn]] inline void fail(const std::string& message) {
#ifdef EIGEN_EXCEPTIONS
  throw std::runtime_error(message);
#else
  std::fprintf(stderr, "%s\n", message.c_str());
  std::abort();
#endif
}

/// A compressed copy of what Eigen's solvers read of a matrix: one triangle, and of a Hermitian matrix's
/// diagonal the real part. Every diagonal entry is stored, so that a shift reaches it.
template <typename Scalar>
class Triangle {
 public:
  typedef typename Eigen::NumTraits<Scalar>::Real Real;

  /// The view lasts until the next copy, which reuses the memory.
  template <typename Matrix>
  cholla_matrix copy(const Matrix& a, bool lower, bool symmetric, Real offset, Real scale) {
    const bool diagonalFirst = lower != bool(Matrix::IsRowMajor);
    starts_.assign(1, 0);
    indices_.clear();
    values_.clear();
    for (Eigen::Index outer = 0; outer < a.outerSize(); ++outer) {
      const std::size_t first = values_.size();
      Scalar diagonal(0);
      if (diagonalFirst) push(outer, Scalar(0));
      for (typename Matrix::InnerIterator entry(a, outer); entry; ++entry) {
        if (entry.index() == outer) {
          diagonal += symmetric ? entry.value() : Scalar(Eigen::numext::real(entry.value()));
        } else if ((entry.index() > outer) == diagonalFirst) {
          push(entry.index(), entry.value());
        }
      }
      if (!diagonalFirst) push(outer, Scalar(0));
      (diagonalFirst ? values_[first] : values_.back()) = offset + scale * diagonal;
      starts_.push_back(int64_t(values_.size()));
    }
    const cholla_layout layout = Matrix::IsRowMajor ? (symmetric ? CHOLLA_SYMMETRIC_ROWS : CHOLLA_ROWS)
                                                    : (symmetric ? CHOLLA_SYMMETRIC_COLUMNS : CHOLLA_COLUMNS);
    return {a.rows(), starts_.data(), indices_.data(), values_.data(), ScalarType<Scalar>::value, CHOLLA_INT64, layout};
  }

 private:
  void push(Eigen::Index index, Scalar value) {
    indices_.push_back(index);
    values_.push_back(value);
  }

  std::vector<int64_t> starts_, indices_;
  std::vector<Scalar> values_;
};

/// What LLT and LDLT share. `LMode` tells whether L has a unit diagonal, and so which of them it is.
template <typename Derived, typename MatrixType_, int UpLo_, typename Ordering, int LMode>
class Solver : public Eigen::SparseSolverBase<Derived> {
  typedef Eigen::SparseSolverBase<Derived> Base;

 public:
  typedef MatrixType_ MatrixType;
  typedef Ordering OrderingType;
  typedef typename MatrixType::Scalar Scalar;
  typedef typename MatrixType::RealScalar RealScalar;
  typedef typename MatrixType::StorageIndex StorageIndex;
  typedef Eigen::Matrix<Scalar, Eigen::Dynamic, 1> VectorType;
  typedef Eigen::SparseMatrix<Scalar, Eigen::ColMajor, StorageIndex> CholMatrixType;
  typedef Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, StorageIndex> Permutation;
  typedef Eigen::TriangularView<const CholMatrixType, LMode> MatrixL;
  typedef Eigen::TriangularView<const typename CholMatrixType::AdjointReturnType,
                                Eigen::Upper | (LMode & Eigen::UnitDiag)> MatrixU;
  enum {
    UpLo = UpLo_,
    ColsAtCompileTime = MatrixType::ColsAtCompileTime,
    MaxColsAtCompileTime = MatrixType::MaxColsAtCompileTime
  };

  Eigen::Index rows() const { return order_; }
  Eigen::Index cols() const { return order_; }

  /// The options that the next analysis will use, for cholla_options_set_threads and its like.
  cholla_options* options() { return options_.get(); }

  /// Later factorizations take `offset + scale * d` for each diagonal entry d.
  Derived& setShift(const RealScalar& offset, const RealScalar& scale = 1) {
    offset_ = offset;
    scale_ = scale;
    return this->derived();
  }

  Derived& compute(const MatrixType& a) {
    const cholla_matrix triangle = copy(a);
    if (analyze(a, triangle)) factor(triangle);
    return this->derived();
  }

  void analyzePattern(const MatrixType& a) { analyze(a, copy(a)); }

  /// Factors a matrix whose pattern lies within the analysed one.
  void factorize(const MatrixType& a) {
    // The cause of a failed analysis stays on record.
    if (!analysis_ && info_ != Eigen::Success) return;
    factored_ = false;
    if (isSquare(a)) factor(copy(a));
  }

  /// How the last analysis or factorization went.
  Eigen::ComputationInfo info() const { return info_; }

  /// Why it failed; empty if it did not.
  const std::string& lastErrorMessage() const { return message_; }

  /// The row that the failure names, from 0; or else -1.
  Eigen::Index lastErrorRow() const { return row_; }

  /// The logarithm of the magnitude of the determinant; NaN without a factor.
  Scalar logDeterminant() const { return Scalar(RealScalar(logDet())); }

  /// The P of P A P^-1 = L L^H or L D L^H with a diagonal D, from the analysis. Even a natural ordering
  /// may have one.
  const Permutation& permutationP() const { return p_; }
  const Permutation& permutationPinv() const { return pInverse_; }

  /// The first call after a factorization copies L. Without a factor it is empty. See also LDLT::vectorD.
  const MatrixL matrixL() const { return MatrixL(l()); }
  const MatrixU matrixU() const { return MatrixU(l().adjoint()); }

  // Eigen calls these to evaluate `solve(b)`. The base class takes a sparse b through the dense one.
  using Base::_solve_impl;

  template <typename Rhs, typename Destination>
  void _solve_impl(const Eigen::MatrixBase<Rhs>& b, Eigen::MatrixBase<Destination>& x) const {
    typedef typename Rhs::Scalar RhsScalar;
    // b is read whole before x is written, so b may be any expression of x.
    Eigen::Matrix<RhsScalar, Eigen::Dynamic, Eigen::Dynamic> columns = b;
    solveInPlace(columns);
    x = columns;
  }

 protected:
  Solver() {
    cholla_options* options = nullptr;
    cholla_options_new(&options);
    options_.reset(options);
    if (IsNatural<Ordering>::value) cholla_options_set_ordering(options, "natural");
  }

  /// Null unless the last factorization gave a factor, so that every call with it then fails.
  const cholla_factor* usable() const { return factored_ ? factor_.get() : nullptr; }

  double logDet() const {
    double value = std::numeric_limits<double>::quiet_NaN();
    cholla_factor_log_det(usable(), &value);
    return value;
  }

  /// A count of an LDLT factor; -1 without one.
  Eigen::Index count(cholla_status (*call)(const cholla_factor*, int64_t*)) const {
    int64_t value = -1;
    if (factored_) call(usable(), &value);
    return Eigen::Index(value);
  }

  /// The rows in the order that pivoting gave them; none without a factor.
  Permutation pivotedRows() const {
    Eigen::Matrix<int64_t, Eigen::Dynamic, 1> rows(factored_ ? order_ : 0);
    if (factored_ && cholla_ldlt_permutation(usable(), order_, rows.data()) != CHOLLA_OK) {
      Eigen::internal::throw_std_bad_alloc();
    }
    Permutation permutation;
    permutation.indices() = rows.template cast<StorageIndex>();
    return permutation;
  }

  /// Like `usable`, but with a diagonal D and in the order of `permutationP`. Where pivoting has given
  /// another factor, the first call factors the matrix again without it.
  const cholla_factor* unpivoted() const {
    if (!IsLdlt || !factored_) return usable();
    const std::lock_guard<std::mutex> lock(unpivotedMutex_);
    if (unpivoted_) return unpivoted_.get();
    const bool isHermitian = view_.layout == CHOLLA_COLUMNS || view_.layout == CHOLLA_ROWS;
    if (isHermitian && count(cholla_ldlt_two_by_two_pivots) == 0 && pivotedRows().indices() == pInverse_.indices()) {
      return usable();
    }
    if (isHermitian) unpivoted_ = factorWithoutPivoting();
    if (!unpivoted_) {
      fail("cholla::LDLT: this matrix has no sound factor with a real diagonal D in the order of permutationP(); in place "
           "of vectorD(), matrixL() and matrixU() call inertia(), or blockDiagonal(), pivotedL() and pivotedP()");
    }
    return unpivoted_.get();
  }

  /// A copy of the L or the D that a call gives; empty without a factor.
  static CholMatrixType part(cholla_status (*call)(const cholla_factor*, cholla_matrix**), const cholla_factor* factor) {
    if (!factor) return CholMatrixType();
    cholla_matrix* made = nullptr;
    if (call(factor, &made) != CHOLLA_OK) Eigen::internal::throw_std_bad_alloc();
    const Handle<cholla_matrix> owned(made);
    const int64_t* starts = static_cast<const int64_t*>(made->starts);
    const int64_t stored = starts[made->order];
    // This is also what Eigen does when a matrix outgrows its indices.
    if (stored > std::numeric_limits<StorageIndex>::max()) Eigen::internal::throw_std_bad_alloc();
    CholMatrixType whole(Eigen::Index(made->order), Eigen::Index(made->order));
    whole.resizeNonZeros(Eigen::Index(stored));
    narrow(starts, made->order + 1, whole.outerIndexPtr());
    narrow(static_cast<const int64_t*>(made->indices), stored, whole.innerIndexPtr());
    std::copy_n(static_cast<const Scalar*>(made->values), stored, whole.valuePtr());
    return whole;
  }

  bool symmetric_ = false;

 private:
  typedef Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic> Columns;
  enum { IsLdlt = (LMode & Eigen::UnitDiag) != 0 };

  cholla_matrix copy(const MatrixType& a) {
    return view_ = triangle_.copy(a, (UpLo_ & Eigen::Lower) != 0, symmetric_, offset_, scale_);
  }

  bool report(Eigen::ComputationInfo info, const char* message, int64_t row = -1) {
    this->m_isInitialized = true;
    info_ = info;
    message_ = message;
    row_ = Eigen::Index(row);
    return info == Eigen::Success;
  }

  bool succeeded(cholla_status status) {
    if (status == CHOLLA_OK) return report(Eigen::Success, "");
    const bool isInvalid =
        status == CHOLLA_INVALID_ARGUMENT || status == CHOLLA_INVALID_STORAGE || status == CHOLLA_OUTSIDE_PATTERN;
    return report(isInvalid ? Eigen::InvalidInput : Eigen::NumericalIssue, cholla_error_message(), cholla_error_row());
  }

  bool isSquare(const MatrixType& a) {
    return a.rows() == a.cols() || report(Eigen::InvalidInput, "the matrix must be square");
  }

  bool analyze(const MatrixType& a, const cholla_matrix& triangle) {
    factored_ = false;
    factor_.reset();
    unpivoted_.reset();
    analysis_.reset();
    order_ = a.rows();
    cholla_analysis* analysis = nullptr;
    if (!isSquare(a) || !succeeded(cholla_analysis_new(options(), &triangle, &analysis))) return false;
    analysis_.reset(analysis);
    Eigen::Matrix<int64_t, Eigen::Dynamic, 1> rows(order_);
    if (!succeeded(cholla_analysis_permutation(analysis, order_, rows.data()))) return false;
    pInverse_.indices() = rows.template cast<StorageIndex>();
    p_ = pInverse_.inverse();
    return true;
  }

  void factor(const cholla_matrix& triangle) {
    CholMatrixType().swap(l_);
    unpivoted_.reset();
    if (factor_) {
      factored_ = succeeded(cholla_factor_refactor(factor_.get(), &triangle));
    } else {
      cholla_factor* factor = nullptr;
      factored_ = succeeded(IsLdlt ? cholla_ldlt_new(options(), analysis_.get(), &triangle, nullptr, &factor)
                                   : cholla_cholesky_new(analysis_.get(), &triangle, &factor));
      factor_.reset(factor);
    }
    if (!IsLdlt || !factored_) return;
    if (count(cholla_ldlt_perturbed_pivots) > 0) {
      report(Eigen::NumericalIssue, "a pivot was replaced, so the factor is that of a nearby matrix");
    } else if (count(cholla_ldlt_rank) < order_) {
      report(Eigen::NumericalIssue, "the matrix is singular, so only a consistent system can be solved");
    }
  }

  /// Null if a pivot had to be replaced, or if rounding leaves the signs of D in doubt.
  Handle<cholla_factor> factorWithoutPivoting() const {
    cholla_options* options = nullptr;
    cholla_options_new(&options);
    const Handle<cholla_options> ownedOptions(options);
    const std::vector<int8_t> eitherSign(std::size_t(order_), 0);
    cholla_factor* factor = nullptr;
    cholla_status status = cholla_options_set_signs(options, order_, eitherSign.data());
    if (status == CHOLLA_OK) status = cholla_ldlt_new(options, analysis_.get(), &view_, nullptr, &factor);
    Handle<cholla_factor> owned(factor);
    int64_t replaced = 0;
    double deviation = 0;
    if (status == CHOLLA_OK) status = cholla_ldlt_perturbed_pivots(factor, &replaced);
    if (status == CHOLLA_OK) status = cholla_ldlt_check_inertia(factor, &view_, &deviation);
    if (status == CHOLLA_OUT_OF_MEMORY) Eigen::internal::throw_std_bad_alloc();
    if (status != CHOLLA_OK || replaced > 0) owned.reset();
    return owned;
  }

  /// Eigen has no way for a solve to fail, so one that does gives NaN.
  void solveInPlace(Columns& x) const {
    const cholla_scalar scalar = ScalarType<Scalar>::value;
    if (x.rows() != order_ ||
        cholla_factor_solve(usable(), scalar, x.cols(), x.data(), order_, x.data(), order_) != CHOLLA_OK) {
      x.setConstant(order_, x.cols(), Scalar(std::numeric_limits<RealScalar>::quiet_NaN()));
    }
  }

  /// A real factor takes the two parts of a complex right-hand side as columns of their own.
  template <typename Real>
  typename std::enable_if<std::is_same<Real, Scalar>::value>::type solveInPlace(
      Eigen::Matrix<std::complex<Real>, Eigen::Dynamic, Eigen::Dynamic>& x) const {
    Columns parts(x.rows(), 2 * x.cols());
    parts.leftCols(x.cols()) = x.real();
    parts.rightCols(x.cols()) = x.imag();
    solveInPlace(parts);
    x.resize(order_, x.cols());
    x.real() = parts.leftCols(x.cols());
    x.imag() = parts.rightCols(x.cols());
  }

  const CholMatrixType& l() const {
    const std::lock_guard<std::mutex> lock(lMutex_);
    if (!factored_ && l_.rows() != 0) CholMatrixType().swap(l_);
    if (factored_ && l_.rows() != order_) part(cholla_factor_l, unpivoted()).swap(l_);
    return l_;
  }

  static void narrow(const int64_t* from, int64_t length, StorageIndex* to) {
    for (int64_t at = 0; at < length; ++at) to[at] = StorageIndex(from[at]);
  }

  Handle<cholla_options> options_;
  Handle<cholla_analysis> analysis_;
  Handle<cholla_factor> factor_;
  bool factored_ = false;
  Triangle<Scalar> triangle_;
  cholla_matrix view_ = cholla_matrix();
  Eigen::Index order_ = 0;
  RealScalar offset_ = 0, scale_ = 1;
  Permutation p_, pInverse_;
  Eigen::ComputationInfo info_ = Eigen::Success;
  std::string message_;
  Eigen::Index row_ = -1;
  // Threads may share a solver through its const methods, and the first that asks for one of these makes it.
  mutable std::mutex lMutex_, unpivotedMutex_;
  mutable CholMatrixType l_;
  mutable Handle<cholla_factor> unpivoted_;
};

}  // namespace detail

/// P A P^-1 = L L^H for a positive definite A, of which only the triangle `UpLo` is read.
/// Eigen::NaturalOrdering asks for the matrix's own order, and any other `Ordering` lets cholla choose.
template <typename MatrixType, int UpLo = Eigen::Lower, typename Ordering = void>
class LLT : public detail::Solver<LLT<MatrixType, UpLo, Ordering>, MatrixType, UpLo, Ordering, Eigen::Lower> {
 public:
  LLT() {}
  explicit LLT(const MatrixType& a) { this->compute(a); }

  typename MatrixType::Scalar determinant() const { return typename MatrixType::RealScalar(std::exp(this->logDet())); }
};

/// How many eigenvalues are positive, negative and zero.
struct Inertia {
  Eigen::Index positive, negative, zero;
};

/// P A P^-1 = L D L^H with threshold pivoting, for any Hermitian A. For a singular one info() is
/// Eigen::NumericalIssue, as in Eigen, but a consistent system is still solved.
template <typename MatrixType, int UpLo = Eigen::Lower, typename Ordering = void>
class LDLT : public detail::Solver<LDLT<MatrixType, UpLo, Ordering>, MatrixType, UpLo, Ordering, Eigen::UnitLower> {
  typedef detail::Solver<LDLT, MatrixType, UpLo, Ordering, Eigen::UnitLower> Base;

 public:
  typedef Eigen::Matrix<typename MatrixType::Scalar, Eigen::Dynamic, Eigen::Dynamic> DenseMatrixType;

  LDLT() {}
  explicit LDLT(const MatrixType& a) { this->compute(a); }

  /// Later factorizations take the triangle for that of a complex symmetric matrix: P A P^-1 = L D L^T.
  LDLT& setComplexSymmetric(bool symmetric = true) {
    this->symmetric_ = symmetric && Eigen::NumTraits<typename MatrixType::Scalar>::IsComplex;
    return *this;
  }

  typename MatrixType::Scalar determinant() const {
    return signDeterminant() * typename MatrixType::RealScalar(std::exp(this->logDet()));
  }

  /// The determinant over its magnitude; zero for a singular matrix, and NaN without a factor.
  typename MatrixType::Scalar signDeterminant() const {
    typename MatrixType::Scalar sign = notANumber();
    cholla_ldlt_determinant_sign(this->usable(), scalar(), &sign);
    return sign;
  }

  /// Each count is -1 without a factor, and for a complex symmetric matrix.
  Inertia inertia() const {
    int64_t positive = -1, negative = -1, zero = -1;
    cholla_ldlt_inertia_with_zeros(this->usable(), &positive, &negative, &zero);
    return {Eigen::Index(positive), Eigen::Index(negative), Eigen::Index(zero)};
  }

  /// Each of these is -1 without a factor.
  Eigen::Index rank() const { return this->count(cholla_ldlt_rank); }
  Eigen::Index delayedPivots() const { return this->count(cholla_ldlt_delayed_pivots); }
  Eigen::Index twoByTwoPivots() const { return this->count(cholla_ldlt_two_by_two_pivots); }

  /// A basis of the null space, with a column for each null pivot; one column of NaN without a factor.
  DenseMatrixType nullSpace() const {
    const Eigen::Index nullity = this->usable() ? this->rows() - rank() : 1;
    DenseMatrixType z = DenseMatrixType::Constant(this->rows(), nullity, notANumber());
    cholla_ldlt_null_space(this->usable(), scalar(), z.cols(), z.data(), z.rows());
    return z;
  }

  /// The product of b with the generalized inverse that is zero in the rows and columns of the null
  /// pivots. That is the solution where there is one, but any b is taken.
  DenseMatrixType generalizedInverse(const DenseMatrixType& b) const {
    const Eigen::Index order = this->rows();
    DenseMatrixType x(order, b.cols());
    if (b.rows() != order || cholla_ldlt_generalized_inverse(this->usable(), scalar(), b.cols(), b.data(), order,
                                                             x.data(), order) != CHOLLA_OK) {
      x.setConstant(notANumber());
    }
    return x;
  }

  /// Copies of the P, L and D that the solves use; empty without a factor. P depends on the numbers, L has
  /// its unit diagonal, and D has both triangles of its 2 by 2 blocks.
  typename Base::Permutation pivotedP() const { return this->pivotedRows().inverse(); }
  typename Base::CholMatrixType pivotedL() const { return Base::part(cholla_ldlt_l, this->usable()); }
  typename Base::CholMatrixType blockDiagonal() const { return Base::part(cholla_ldlt_block_diagonal, this->usable()); }

  /// The diagonal D that goes with permutationP, matrixL and matrixU, as in Eigen::SimplicialLDLT; NaN
  /// without a factor. If pivoting has changed the order or made a 2 by 2 block, the first call for D or L
  /// factors the matrix again without pivoting. It throws std::runtime_error if that breaks down.
  Eigen::Matrix<typename MatrixType::Scalar, Eigen::Dynamic, 1> vectorD() const {
    Eigen::VectorXd d = Eigen::VectorXd::Constant(this->rows(), std::numeric_limits<double>::quiet_NaN());
    cholla_ldlt_d(this->unpivoted(), d.size(), d.data());
    return d.cast<typename MatrixType::RealScalar>().template cast<typename MatrixType::Scalar>();
  }

 private:
  static cholla_scalar scalar() { return detail::ScalarType<typename MatrixType::Scalar>::value; }
  static typename MatrixType::Scalar notANumber() { return std::numeric_limits<typename MatrixType::RealScalar>::quiet_NaN(); }
};

}  // namespace cholla

#endif
