// Eigen's conjugate gradients with its incomplete Cholesky factor, for b = ones.
// Usage: eigen_cg MATRIX.csc TOLERANCE natural|amd. Prints one JSON object.
#include <Eigen/Sparse>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

// By rows and with both triangles, which is the form whose product Eigen runs on several threads.
using Matrix = Eigen::SparseMatrix<double, Eigen::RowMajor>;

static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class T> static std::vector<T> take(std::ifstream &file, std::int64_t count) {
    std::vector<T> items(count);
    file.read(reinterpret_cast<char *>(items.data()), count * sizeof(T));
    return items;
}

template <class Ordering> static int solve(const Matrix &a, double tolerance) {
    using Factor = Eigen::IncompleteCholesky<double, Eigen::Lower, Ordering>;
    Eigen::ConjugateGradient<Matrix, Eigen::Lower | Eigen::Upper, Factor> method;
    const Eigen::VectorXd b = Eigen::VectorXd::Ones(a.rows());
    const double start = now();
    method.setTolerance(tolerance).compute(a);
    const double factored = now();
    const Eigen::VectorXd x = method.solve(b);
    const double solved = now();
    std::printf("{\"factor_s\": %g, \"solve_s\": %g, \"iterations\": %ld, \"residual\": %g}\n", factored - start,
                solved - factored, static_cast<long>(method.iterations()), (b - a * x).norm() / b.norm());
    return method.info() != Eigen::Success;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    std::ifstream file(arguments[1], std::ios::binary);
    file.exceptions(std::ios::failbit);
    const auto size = take<std::int64_t>(file, 2);
    auto starts = take<int>(file, size[0] + 1), rows = take<int>(file, size[1]);
    auto values = take<double>(file, size[1]);
    const Eigen::Map<Eigen::SparseMatrix<double>> lower(size[0], size[0], size[1], starts.data(), rows.data(),
                                                        values.data());
    const Eigen::SparseMatrix<double> whole = lower.selfadjointView<Eigen::Lower>();
    const double tolerance = std::stod(arguments[2]);
    return std::string(arguments[3]) == "amd" ? solve<Eigen::AMDOrdering<int>>(whole, tolerance)
                                              : solve<Eigen::NaturalOrdering<int>>(whole, tolerance);
}
