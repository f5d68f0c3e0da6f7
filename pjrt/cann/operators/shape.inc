CANN_OPERATOR(aclnnInplaceCopy, Out, In)
CANN_OPERATOR(aclnnArange, Scalar, Scalar, Scalar, Out)
CANN_OPERATOR(aclnnCat, Ins, int64_t, Out)
CANN_OPERATOR(aclnnFlip, In, Ints, Out)
