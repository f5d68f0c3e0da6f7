// The types of HCCL, CANN's library of collectives. Its functions are listed in runtime.inc.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cann {

using HcclComm = void*;

enum HcclResult : int {
  HCCL_SUCCESS = 0,
  HCCL_E_PARA = 1,
  HCCL_E_PTR = 2,
  HCCL_E_INTERNAL = 4,
  HCCL_E_NOT_SUPPORT = 5,
  HCCL_E_TIMEOUT = 9,
  HCCL_E_TCP_CONNECT = 11,
  HCCL_E_RUNTIME = 15,
  HCCL_E_AGAIN = 20,
};

enum HcclDataType : int {
  HCCL_DATA_TYPE_INT8 = 0,
  HCCL_DATA_TYPE_INT16 = 1,
  HCCL_DATA_TYPE_INT32 = 2,
  HCCL_DATA_TYPE_FP16 = 3,
  HCCL_DATA_TYPE_FP32 = 4,
  HCCL_DATA_TYPE_INT64 = 5,
  HCCL_DATA_TYPE_UINT64 = 6,
  HCCL_DATA_TYPE_UINT8 = 7,
  HCCL_DATA_TYPE_UINT16 = 8,
  HCCL_DATA_TYPE_UINT32 = 9,
  HCCL_DATA_TYPE_FP64 = 10,
  HCCL_DATA_TYPE_BFP16 = 11,
};

enum HcclReduceOp : int {
  HCCL_REDUCE_SUM = 0,
  HCCL_REDUCE_PROD = 1,
  HCCL_REDUCE_MAX = 2,
  HCCL_REDUCE_MIN = 3,
};

enum HcclSendRecvType : int { HCCL_SEND = 0, HCCL_RECV = 1 };

enum HcclConfig : int { HCCL_DETERMINISTIC = 0 };

union HcclConfigValue {
  int32_t value;
};

struct HcclRootInfo {
  char internal[4108];
};

struct HcclSendRecvItem {
  HcclSendRecvType sendRecvType;
  void* buf;
  uint64_t count;
  HcclDataType dataType;
  uint32_t remoteRank;
};

// Bytes in one element, or 0 for a type that a 910B does not have.
constexpr size_t SizeOf(HcclDataType type) {
  constexpr size_t kSizes[] = {1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2};
  return type >= 0 && type <= HCCL_DATA_TYPE_BFP16 ? kSizes[type] : 0;
}

}  // namespace cann
