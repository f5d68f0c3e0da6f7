#include "simulator/blas.h"

#include <dlfcn.h>

#include "simulator/abi.h"
#include "simulator/config.h"
#include "simulator/pool.h"

namespace sim {
namespace {

enum { kRowMajor = 101, kPlain = 111, kTransposed = 112 };

using Sgemm = void(int order, int, int, int m, int n, int k, float alpha, const float* a, int,
                   const float* b, int, float beta, float* c, int);
using Sgemv = void(int order, int, int m, int n, float alpha, const float* a, int, const float* x,
                   int, float beta, float* y, int);

void* Find(void* library, const char* name) {
  void* symbol = library ? dlsym(library, (std::string("scipy_") + name).c_str()) : nullptr;
  if (symbol == nullptr) Fault(std::string("cannot load OpenBLAS: ") + dlerror());
  return symbol;
}

// y = a[rows, k] x + beta y
void Gemv(int64_t rows, int64_t k, Matrix a, const float* x, int64_t x_step, float* y,
          int64_t y_step, float beta) {
  static Sgemv* const sgemv = reinterpret_cast<Sgemv*>(BlasSymbol("cblas_sgemv"));
  if (beta == 0) {
    for (int64_t i = 0; i < rows; ++i) y[i * y_step] = 0;  // Scaling would keep a NaN.
  }
  sgemv(kRowMajor, a.transposed ? kTransposed : kPlain, a.transposed ? k : rows,
        a.transposed ? rows : k, 1, a.data, a.step, x, x_step, beta == 0 ? 1 : beta, y, y_step);
}

}  // namespace

void* BlasSymbol(const char* name) {
  static void* const library = [] {
    void* handle = dlopen(config().openblas.c_str(), RTLD_NOW | RTLD_LOCAL);
    // Threads of its own would compete with the pool's for the same cores.
    reinterpret_cast<void (*)(int)>(Find(handle, "openblas_set_num_threads"))(1);
    return handle;
  }();
  return Find(library, name);
}

void Gemm(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, float* c, int64_t c_step,
          float beta) {
  if (m == 0 || n == 0) return;
  if (std::max({m, n, k, a.step, b.step, c_step}) > INT32_MAX) Fault("a matrix is too large");
  if (n == 1) return Gemv(m, k, a, b.data, b.transposed ? 1 : b.step, c, c_step, beta);
  if (m == 1) {
    return Gemv(n, k, {b.data, b.step, !b.transposed}, a.data, a.transposed ? a.step : 1, c, 1,
                beta);
  }
  static Sgemm* const sgemm = reinterpret_cast<Sgemm*>(BlasSymbol("cblas_sgemm"));
  sgemm(kRowMajor, a.transposed ? kTransposed : kPlain, b.transposed ? kTransposed : kPlain, m, n,
        k, 1, a.data, a.step, b.data, b.step, beta, c, c_step);
}

void ParallelGemm(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, float* c, int64_t c_step,
                  float beta) {
  // One piece for each thread, since every piece packs the shared operand again.
  const int64_t work = std::max<int64_t>(m, 8) * std::max<int64_t>(n, 8) * k;
  const int64_t pieces = std::clamp<int64_t>(work >> 18, 1, ThreadCount());
  const int64_t longer = std::max(m, n), piece = ((longer + pieces - 1) / pieces + 15) / 16 * 16;
  ParallelEach(pieces, [&](int64_t i) {
    const int64_t begin = std::min(i * piece, longer), count = std::min(piece, longer - begin);
    if (m > n) return Gemm(count, n, k, a.From(begin, 0), b, c + begin * c_step, c_step, beta);
    Gemm(m, count, k, a, b.From(0, begin), c + begin, c_step, beta);
  });
}

}  // namespace sim
