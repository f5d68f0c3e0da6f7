CANN_OPERATOR(aclnnSort, In, bool, int64_t, bool, Out, Out)
CANN_OPERATOR(aclnnTopk, In, int64_t, int64_t, bool, bool, Out, Out)
