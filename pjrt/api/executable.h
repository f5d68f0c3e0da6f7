#pragma once

#include "pjrt/api/api.h"
#include "pjrt/api/compiler.h"

// A compilation, and its description in the arrays that PJRT asks for.
struct PJRT_Executable {
  explicit PJRT_Executable(std::shared_ptr<const npu::Compilation> compilation);

  std::shared_ptr<const npu::Compilation> compilation;
  std::vector<PJRT_Buffer_Type> result_types;
  std::vector<int64_t> result_dims;
  std::vector<size_t> result_ranks;
  std::vector<const char*> memory_kinds;
  std::vector<size_t> memory_kind_sizes;
  std::vector<PJRT_NamedValue> costs;
};
