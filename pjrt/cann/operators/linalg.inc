CANN_OPERATOR(aclnnLinalgQr, In, int64_t, Out, Out)
CANN_OPERATOR(aclnnSvd, In, bool, bool, Out, Out, Out)
CANN_OPERATOR(aclnnTriangularSolve, In, In, bool, bool, bool, Out, Out)
