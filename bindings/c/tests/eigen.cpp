// cholla's classes beside Eigen's own, on the same calls.
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/LU>
#include <Eigen/SparseCholesky>
#include <cholla/eigen.hpp>
#include <cstdio>
#include <cstdlib>

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __LINE__)

using Real = Eigen::SparseMatrix<double>;
using Eigen::MatrixXd;
using Eigen::VectorXd;

static const int order = 30;
static int checks;

static void check(bool holds, const char* what, int line) {
  ++checks;
  if (holds) return;
  std::fprintf(stderr, "eigen.cpp:%d: failed: %s\n", line, what);
  std::exit(1);
}

template <typename Dense>
static bool agree(const Dense& found, const Dense& expected) {
  const double tolerance = 8 * order * Eigen::NumTraits<typename Dense::RealScalar>::epsilon();
  bool holds = found.rows() == expected.rows() && found.cols() == expected.cols();
  for (Eigen::Index at = 0; holds && at < found.size(); ++at) {
    holds = std::abs(found.data()[at] - expected.data()[at]) <= tolerance * (1 + std::abs(expected.data()[at]));
  }
  return holds;
}

// Uncompressed, with triangles that differ in pattern and in value, and a diagonal that is not real.
template <typename Matrix>
static Matrix model(int negative = 0) {
  using Scalar = typename Matrix::Scalar;
  Matrix a(order, order);
  for (int i = 0; i < order; ++i) {
    a.insert(i, i) = Scalar(i < negative ? -8 : 8) + Eigen::internal::random<Scalar>();
    for (int j : {i - 6, i - 1, i + 1, i + 4}) {
      if (0 <= j && j < order) a.insert(i, j) = Eigen::internal::random<Scalar>();
    }
  }
  return a;
}

// Each instance takes seconds to compile, so the few that there are differ in everything at once.
template <typename Ours, typename Theirs>
static void alike(int negative) {
  using Matrix = typename Ours::MatrixType;
  using Dense = Eigen::Matrix<typename Ours::Scalar, Eigen::Dynamic, Eigen::Dynamic>;
  Matrix a = model<Matrix>(negative);
  const Dense b = Dense::Random(order, 5);
  Ours ours(a);
  Theirs theirs(a);
  const auto compare = [&] {
    CHECK(ours.info() == Eigen::Success && ours.rows() == order && ours.cols() == order);
    CHECK(agree<Dense>(ours.solve(b), theirs.solve(b)));
    CHECK(std::abs(ours.determinant() / theirs.determinant() - typename Ours::Scalar(1)) < 1e-4);
    CHECK(std::abs(std::real(ours.logDeterminant()) - std::log(std::abs(theirs.determinant()))) < 1e-4);
  };
  CHECK(!a.isCompressed());
  compare();

  a = model<Matrix>(negative);
  a.makeCompressed();
  ours.setShift(0.5, 0.75).factorize(a);
  theirs.setShift(0.5, 0.75).factorize(a);
  compare();
}

static void right_sides(const Real& a, const Eigen::SimplicialLLT<Real>& theirs) {
  const cholla::LLT<Real> ours(a);
  const MatrixXd b = MatrixXd::Random(order, 6), x = theirs.solve(b);

  MatrixXd same = b;
  same = ours.solve(same);
  CHECK(agree(same, x));
  same = b.colwise().reverse();
  same = ours.solve(same.colwise().reverse());
  CHECK(agree(same, x));

  MatrixXd rows = b.transpose();
  rows.row(2).transpose() = ours.solve(rows.row(2).transpose());
  CHECK(rows(2, 7) == VectorXd(ours.solve(b.col(2)))(7) && rows(1, 7) == b(7, 1));

  const Real sparse = b.sparseView(), solved = ours.solve(sparse);
  CHECK(agree<MatrixXd>(solved, x));

  Eigen::VectorXcd complex(order);
  complex.real() = b.col(0);
  complex.imag() = b.col(1);
  complex = ours.solve(complex);
  CHECK(std::abs(complex(3) - std::complex<double>(x(3, 0), x(3, 1))) < 1e-14);

  // The two halves of a solve, by Eigen's own substitution.
  MatrixXd halves = ours.permutationP() * b;
  ours.matrixL().solveInPlace(halves);
  ours.matrixU().solveInPlace(halves);
  CHECK(agree<MatrixXd>(ours.permutationPinv() * halves, x));

  cholla::LDLT<Real> ldlt(model<Real>());
  CHECK(ldlt.matrixL().rows() == order);
  ldlt.factorize(a);
  halves = ldlt.permutationP() * b;
  ldlt.matrixL().solveInPlace(halves);
  halves = ldlt.vectorD().asDiagonal().inverse() * halves;
  ldlt.matrixU().solveInPlace(halves);
  CHECK(agree<MatrixXd>(ldlt.permutationPinv() * halves, x));
}

static void matrices(const Real& a, const Eigen::SimplicialLLT<Real>& theirs) {
  const MatrixXd b = MatrixXd::Random(order, 1), x = theirs.solve(b);
  cholla::LLT<Real> ours;
  const Eigen::Map<const Real> map(order, order, a.nonZeros(), a.outerIndexPtr(), a.innerIndexPtr(), a.valuePtr());
  CHECK(agree<MatrixXd>(ours.compute(map).solve(b), x));
  CHECK(agree<MatrixXd>(ours.compute(0.5 * a).solve(b), 2 * x));

  // A shift reaches diagonal entries that are not stored.
  CHECK(agree<MatrixXd>(ours.setShift(0.5).compute(Real(order, order)).solve(b), 2 * b));
  CHECK(ours.compute(Real()).info() == Eigen::Success && MatrixXd(ours.solve(MatrixXd(0, 2))).cols() == 2);

  Eigen::ConjugateGradient<Real, Eigen::Lower, cholla::LLT<Real>> iteration(a);
  iteration.setTolerance(1e-12);
  CHECK(agree<VectorXd>(iteration.solve(b.col(0)), x) && iteration.iterations() == 0);

  // An arrow fills whole in its own order.
  Real arrow(order, order);
  for (int i = 1; i < order; ++i) arrow.insert(i, 0) = 0.01;
  cholla::LLT<Real, Eigen::Lower, Eigen::NaturalOrdering<int>> natural;
  CHECK(natural.setShift(1).compute(arrow).matrixL().nestedExpression().nonZeros() == order * (order + 1) / 2);
  CHECK(ours.compute(arrow).matrixL().nestedExpression().nonZeros() == 2 * order - 1);
}

static void failures(const Real& a, const Eigen::SimplicialLLT<Real>& theirs) {
  const MatrixXd b = MatrixXd::Random(order, 1), x = theirs.solve(b);
  cholla::LLT<Real> ours;
  const auto refuses = [&](Eigen::ComputationInfo info, const char* words) {
    const MatrixXd solution = ours.solve(b);
    return ours.info() == info && ours.lastErrorMessage().find(words) != std::string::npos &&
           std::isnan(solution(0, 0)) && std::isnan(ours.determinant()) && ours.matrixL().rows() == 0;
  };
  Real indefinite = a, wider = a;
  indefinite.coeffRef(11, 11) = -1;
  wider.coeffRef(29, 0) = 1;
  CHECK(Eigen::SimplicialLLT<Real>(indefinite).info() == Eigen::NumericalIssue);

  // The first factorization fails, and then a later one.
  ours.analyzePattern(a);
  CHECK(ours.info() == Eigen::Success);
  for (int repeat = 0; repeat < 2; ++repeat) {
    ours.factorize(indefinite);
    CHECK(refuses(Eigen::NumericalIssue, "not positive definite") && ours.lastErrorRow() == 11);
    ours.factorize(a);
    CHECK(ours.lastErrorMessage().empty() && agree<MatrixXd>(ours.solve(b), x) && ours.matrixL().rows() == order);
  }
  ours.factorize(Real(order, order + 1));
  CHECK(refuses(Eigen::InvalidInput, "square"));
  ours.factorize(wider);
  CHECK(refuses(Eigen::InvalidInput, "outside the analysed pattern"));
  ours.analyzePattern(Real(order, order + 1));
  ours.factorize(a);
  CHECK(refuses(Eigen::InvalidInput, "square"));
  CHECK(cholla_options_set_memory_limit(ours.options(), 100) == CHOLLA_OK);
  ours.compute(a);
  CHECK(refuses(Eigen::NumericalIssue, "the limit is 100 bytes"));
}

template <typename Call>
static bool names_the_new_calls(Call call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return std::string(error.what()).find("blockDiagonal(), pivotedL() and pivotedP()") != std::string::npos;
  }
  return false;
}

// [c I, B; B', -c I] has as many positive as negative eigenvalues, and needs 2 by 2 pivots if c is small.
static MatrixXd saddle(double c) {
  const int half = order / 2;
  MatrixXd a = MatrixXd::Zero(order, order);
  for (int i = 0; i < half; ++i) {
    a(i, i) = c, a(half + i, half + i) = -c;
    a(half + i, i) = a(i, half + i) = 2 + i / 16.0;
    if (i > 0) a(half + i, i - 1) = a(i - 1, half + i) = 0.5;
  }
  return a;
}

static void pivoting() {
  const MatrixXd b = MatrixXd::Random(order, 2);
  cholla::LDLT<Real> ours;
  CHECK(ours.rank() == -1 && ours.inertia().zero == -1 && ours.pivotedL().rows() == 0 && ours.pivotedP().size() == 0);
  ours.analyzePattern(saddle(1).sparseView());
  const Eigen::VectorXi analysed = ours.permutationP().indices();
  for (const double c : {1e-4, 0.0, 1e-3}) {
    const MatrixXd a = saddle(c);
    const Eigen::PartialPivLU<MatrixXd> lu(a);
    ours.factorize(a.sparseView());
    CHECK(ours.info() == Eigen::Success && agree<MatrixXd>(ours.solve(b), lu.solve(b)));
    CHECK(ours.signDeterminant() == -1 && std::abs(ours.determinant() / lu.determinant() - 1) < 1e-12);
    const cholla::Inertia inertia = ours.inertia();
    CHECK(inertia.positive == order / 2 && inertia.negative == order / 2 && inertia.zero == 0 && ours.rank() == order);
    const MatrixXd l = ours.pivotedL(), p = ours.pivotedP();
    const Real d = ours.blockDiagonal();
    CHECK(ours.twoByTwoPivots() > 0 && d.nonZeros() == order + 2 * ours.twoByTwoPivots() && ours.delayedPivots() >= 0);
    CHECK(agree<MatrixXd>(l * MatrixXd(d) * l.transpose(), p * a * p.transpose()));

    // A program that was written for Eigen gets a diagonal D where there is one, and an exception where not.
    CHECK(ours.permutationP().indices() == analysed);
    if (c == 0) {
      CHECK(Eigen::SimplicialLDLT<Real>(a.sparseView()).info() == Eigen::NumericalIssue);
      CHECK(names_the_new_calls([&] { ours.vectorD(); }) && names_the_new_calls([&] { ours.matrixL(); }));
      continue;
    }
    const MatrixXd unit = ours.matrixL().nestedExpression(), fixed = ours.permutationP();
    const MatrixXd product = unit * MatrixXd(ours.vectorD().asDiagonal()) * unit.transpose();
    CHECK((ours.vectorD().array() < 0).count() == order / 2 && (product - fixed * a * fixed.transpose()).norm() < 1e-9);
  }

  // Signs ask for static pivoting, which replaces the zero pivots.
  const std::vector<int8_t> signs(order, 0);
  CHECK(cholla_options_set_signs(ours.options(), order, signs.data()) == CHOLLA_OK);
  CHECK(ours.compute(saddle(0).sparseView()).info() == Eigen::NumericalIssue && ours.vectorD().allFinite());
  CHECK(ours.twoByTwoPivots() == 0 && ours.lastErrorMessage().find("replaced") != std::string::npos);
}

static void singular() {
  MatrixXd a = saddle(0);
  a.row(3) = a.row(4), a.col(3) = a.col(4);
  const cholla::LDLT<Real> ours(a.sparseView());
  CHECK(ours.info() == Eigen::NumericalIssue && ours.lastErrorMessage().find("singular") != std::string::npos);
  CHECK(ours.rank() == order - 2 && ours.inertia().zero == 2 && ours.inertia().negative == order / 2 - 1);
  const MatrixXd z = ours.nullSpace(), b = a * MatrixXd::Random(order, 1);
  CHECK(ours.determinant() == 0 && z.cols() == 2 && z.norm() >= 1 && (a * z).norm() < 1e-13 * z.norm());
  const MatrixXd x = ours.solve(b), inverse = ours.generalizedInverse(MatrixXd::Identity(order, order));
  CHECK((a * x - b).norm() < 1e-13 * x.norm() && (a * inverse * a - a).norm() < 1e-13 * inverse.norm());
  CHECK(std::isnan(MatrixXd(ours.solve(z))(0, 0)));
}

static void complex_symmetric() {
  using Complex = std::complex<double>;
  using Eigen::MatrixXcd;
  const MatrixXcd a = saddle(0).cast<Complex>() * Complex(0.6, 0.8) + Complex(0, 1e-3) * MatrixXcd::Identity(order, order);
  const MatrixXcd b = MatrixXcd::Random(order, 1);
  cholla::LDLT<Eigen::SparseMatrix<Complex, Eigen::RowMajor>, Eigen::Upper> ours;
  CHECK(ours.setComplexSymmetric().compute(a.sparseView()).info() == Eigen::Success);
  CHECK(agree<MatrixXcd>(a * MatrixXcd(ours.solve(b)), b) && ours.inertia().negative == -1);
  CHECK(std::abs(ours.determinant() / a.determinant() - 1.0) < 1e-12 && names_the_new_calls([&] { ours.vectorD(); }));

  // By default the same triangle stands for a Hermitian matrix, as in Eigen.
  MatrixXcd upper = a.triangularView<Eigen::StrictlyUpper>();
  ours.setComplexSymmetric(false).factorize(a.sparseView());
  CHECK(agree<MatrixXcd>(MatrixXcd(upper + upper.adjoint()) * MatrixXcd(ours.solve(b)), b));
}

int main() {
  using ComplexRows = Eigen::SparseMatrix<std::complex<float>, Eigen::RowMajor, long>;
  alike<cholla::LLT<Real>, Eigen::SimplicialLLT<Real>>(0);
  alike<cholla::LDLT<Real, Eigen::Upper>, Eigen::SimplicialLDLT<Real, Eigen::Upper>>(3);
  alike<cholla::LLT<ComplexRows, Eigen::Upper>, Eigen::SimplicialLLT<ComplexRows, Eigen::Upper>>(0);

  Real a = model<Real>();
  a.makeCompressed();
  const Eigen::SimplicialLLT<Real> theirs(a);
  right_sides(a, theirs);
  matrices(a, theirs);
  failures(a, theirs);
  pivoting();
  singular();
  complex_symmetric();
  std::printf("Eigen: %d checks passed\n", checks);
}
