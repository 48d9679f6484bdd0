#include <cholla/eigen.hpp>
#include <iostream>

int main() {
  Eigen::Matrix3d dense;
  dense << 4, 1, 0, 1, 4, 1, 0, 1, 4;
  const Eigen::SparseMatrix<double> a = dense.sparseView();

  // In place of Eigen::SimplicialLLT or Eigen::CholmodSupernodalLLT.
  cholla::LLT<Eigen::SparseMatrix<double>> solver(a);
  if (solver.info() != Eigen::Success) return 1;

  const Eigen::VectorXd x = solver.solve(Eigen::Vector3d(6, 12, 14));
  std::cout << "x = " << x.transpose() << '\n';
}
