CANN_OPERATOR(aclnnCumsumV2, In, int64_t, bool, bool, Out)
CANN_OPERATOR(aclnnCumprod, In, Scalar, aclDataType, Out)
CANN_OPERATOR(aclnnCummax, In, int64_t, Out, Out)
CANN_OPERATOR(aclnnCummin, In, int64_t, Out, Out)
