CANN_OPERATOR(aclnnIndexSelect, In, int64_t, In, Out)
CANN_OPERATOR(aclnnInplaceIndexCopy, Out, int64_t, In, In)
CANN_OPERATOR(aclnnOneHot, In, int, In, In, int64_t, Out)
