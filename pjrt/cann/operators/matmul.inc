CANN_OPERATOR(aclnnMm, In, In, Out, int8_t)
CANN_OPERATOR(aclnnAddmm, In, In, In, Scalar, Scalar, Out, int8_t)
CANN_OPERATOR(aclnnBatchMatMul, In, In, Out, int8_t)
