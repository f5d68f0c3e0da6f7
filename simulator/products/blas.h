// OpenBLAS, which is loaded on first use and runs on the calling thread.
#pragma once

namespace sim {

inline constexpr int kRowMajor = 101;  // For CBLAS and LAPACKE alike.

// The address of a BLAS or LAPACK routine, such as "LAPACKE_sgesdd".
void* BlasSymbol(const char* name);

}  // namespace sim
