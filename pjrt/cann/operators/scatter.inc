CANN_OPERATOR(aclnnIndexPutImpl, Out, Ins, In, bool, bool)
