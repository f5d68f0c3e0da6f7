// The part of CANN's C ABI that this project uses, under the vendor's own names.
// The functions are listed in runtime.inc and operators.inc.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pjrt/cann/hccl.h"

namespace cann {

using aclError = int;
using aclFinalizeCallbackFunc = aclError (*)(void*);
using aclmdlRI = void*;
using aclnnStatus = int32_t;
using aclrtBinHandle = void*;
using aclrtContext = void*;
using aclrtEvent = void*;
using aclrtFuncHandle = void*;
using aclrtStream = void*;

struct aclBoolArray;
struct aclFloatArray;
struct aclIntArray;
struct aclOpExecutor;
struct aclScalar;
struct aclScalarList;
struct aclTensor;
struct aclTensorList;
struct aclrtLaunchKernelCfg;
struct aclrtPlaceHolderInfo;

enum aclDataType : int {
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT16 = 6,
  ACL_UINT16 = 7,
  ACL_UINT32 = 8,
  ACL_INT64 = 9,
  ACL_UINT64 = 10,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_COMPLEX64 = 16,
  ACL_COMPLEX128 = 17,
  ACL_BF16 = 27,
};

enum aclFormat : int {
  ACL_FORMAT_NCHW = 0,
  ACL_FORMAT_ND = 2,
  ACL_FORMAT_NCDHW = 30,
  ACL_FORMAT_NCL = 47,
};

enum aclrtMemcpyKind : int {
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
  ACL_MEMCPY_INNER_DEVICE_TO_DEVICE = 6,
};

enum aclSysParamOpt : int { ACL_OPT_DETERMINISTIC = 0 };
enum aclrtMemMallocPolicy : int { ACL_MEM_MALLOC_HUGE_FIRST = 0 };
enum aclrtMemAttr : int { ACL_HBM_MEM = 1 };

enum aclrtFloatOverflowMode : int {
  ACL_RT_OVERFLOW_MODE_SATURATION = 0,
  ACL_RT_OVERFLOW_MODE_INFNAN = 1,
};

enum aclrtEventRecordedStatus : int {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1,
};

enum aclmdlRICaptureMode : int {
  ACL_MODEL_RI_CAPTURE_MODE_GLOBAL = 0,
  ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL = 1,
  ACL_MODEL_RI_CAPTURE_MODE_RELAXED = 2,
};

enum aclRegisterCallbackType : int { ACL_REG_TYPE_OTHER = 0xFFFF };
enum aclrtBinaryLoadOptionType : int { ACL_RT_BINARY_LOAD_OPT_MAGIC = 2 };

union aclrtBinaryLoadOptionValue {
  uint32_t magic;
  uint32_t rsv[4];
};

struct aclrtBinaryLoadOption {
  aclrtBinaryLoadOptionType type;
  aclrtBinaryLoadOptionValue value;
};

struct aclrtBinaryLoadOptions {
  aclrtBinaryLoadOption* options;
  size_t numOpt;
};

inline constexpr uint32_t ACL_STOP_ON_FAILURE = 1;
inline constexpr uint32_t ACL_EVENT_SYNC = 1;
inline constexpr uint32_t ACL_EVENT_CAPTURE_STREAM_PROGRESS = 2;
inline constexpr uint32_t ACL_EVENT_TIME_LINE = 8;
inline constexpr uint32_t ACL_RT_BINARY_MAGIC_ELF_AICORE = 0x43554245;
inline constexpr uint32_t ACL_RT_BINARY_MAGIC_ELF_VECTOR_CORE = 0x41415246;

inline constexpr int ACL_SUCCESS = 0;
inline constexpr int ACL_ERROR_INVALID_PARAM = 100000;
inline constexpr int ACL_ERROR_UNINITIALIZE = 100001;
inline constexpr int ACL_ERROR_REPEAT_INITIALIZE = 100002;
inline constexpr int ACL_ERROR_REPEAT_FINALIZE = 100037;
inline constexpr int ACL_ERROR_RT_PARAM_INVALID = 107000;
inline constexpr int ACL_ERROR_RT_INVALID_DEVICEID = 107001;
inline constexpr int ACL_ERROR_RT_CONTEXT_NULL = 107002;
inline constexpr int ACL_ERROR_RT_STREAM_CONTEXT = 107003;
inline constexpr int ACL_ERROR_RT_MODEL_CONTEXT = 107004;
inline constexpr int ACL_ERROR_RT_ADDR_UNALIGNED = 107008;
inline constexpr int ACL_ERROR_RT_STREAM_CAPTURED = 107027;
inline constexpr int ACL_ERROR_RT_EVENT_CAPTURED = 107028;
inline constexpr int ACL_ERROR_RT_STREAM_NOT_CAPTURED = 107029;
inline constexpr int ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT = 107030;
inline constexpr int ACL_ERROR_RT_MODEL_RUNNING = 107037;
inline constexpr int ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD = 107038;
inline constexpr int ACLNN_ERR_PARAM_NULLPTR = 161001;
inline constexpr int ACLNN_ERR_PARAM_INVALID = 161002;
inline constexpr int ACL_ERROR_RT_MEMORY_ALLOCATION = 207001;
inline constexpr int ACL_ERROR_RT_NO_DEVICE = 207004;
inline constexpr int ACL_ERROR_RT_NO_STREAM_RESOURCE = 207008;
inline constexpr int ACL_ERROR_INTERNAL_ERROR = 500000;
inline constexpr int ACL_ERROR_RT_AICORE_EXCEPTION = 507015;
inline constexpr int ACL_ERROR_RT_FFTS_PLUS_TIMEOUT = 507048;
inline constexpr int ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED = 507903;
inline constexpr int ACLNN_ERR_INNER = 561000;

// Bytes in one element, or 0 for a type that is not declared above.
constexpr size_t SizeOf(aclDataType type) {
  switch (type) {
    case ACL_BOOL:
    case ACL_INT8:
    case ACL_UINT8:
      return 1;
    case ACL_FLOAT16:
    case ACL_BF16:
    case ACL_INT16:
    case ACL_UINT16:
      return 2;
    case ACL_FLOAT:
    case ACL_INT32:
    case ACL_UINT32:
      return 4;
    case ACL_DOUBLE:
    case ACL_INT64:
    case ACL_UINT64:
    case ACL_COMPLEX64:
      return 8;
    case ACL_COMPLEX128:
      return 16;
  }
  return 0;
}

// Short names for the operator list.
using In = const aclTensor*;
using Out = aclTensor*;
using Ins = const aclTensorList*;
using Scalar = const aclScalar*;
using Ints = const aclIntArray*;
using Bools = const aclBoolArray*;

}  // namespace cann
