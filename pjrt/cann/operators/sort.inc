CANN_OPERATOR(aclnnSort, In, bool, int64_t, bool, Out, Out)
