CANN_OPERATOR(aclnnAvgPool3d, In, Ints, Ints, Ints, bool, bool, int64_t, Out)
CANN_OPERATOR(aclnnAvgPool3dBackward, In, In, Ints, Ints, Ints, bool, bool, int64_t, Out)
CANN_OPERATOR(aclnnMaxPool3dWithArgmax, In, Ints, Ints, Ints, Ints, bool, Out, Out)
CANN_OPERATOR(aclnnMaxPool3dWithArgmaxBackward, In, In, In, Ints, Ints, Ints, Ints, bool, Out)
