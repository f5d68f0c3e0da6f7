CANN_OPERATOR(aclnnConvolution, In, In, In, Ints, Ints, Ints, bool, Ints, int64_t, Out, int8_t)
CANN_OPERATOR(aclnnConvolutionBackward, In, In, In, Ints, Ints, Ints, Ints, bool, Ints, int, Bools, int8_t, Out, Out, Out)
