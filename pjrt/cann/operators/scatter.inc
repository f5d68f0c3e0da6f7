CANN_OPERATOR(aclnnIndexAdd, In, int64_t, In, In, Scalar, Out)
