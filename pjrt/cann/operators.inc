// CANN_OPERATOR(name, parameters...): the two-phase operators. The parameters are those of
// <name>GetWorkspaceSize, less its last two (the workspace size and the executor).
#include "pjrt/cann/operators/convolution.inc"
#include "pjrt/cann/operators/elementwise.inc"
#include "pjrt/cann/operators/indexing.inc"
#include "pjrt/cann/operators/linalg.inc"
#include "pjrt/cann/operators/matmul.inc"
#include "pjrt/cann/operators/nn.inc"
#include "pjrt/cann/operators/pooling.inc"
#include "pjrt/cann/operators/reduce.inc"
#include "pjrt/cann/operators/scan.inc"
#include "pjrt/cann/operators/scatter.inc"
#include "pjrt/cann/operators/shape.inc"
#include "pjrt/cann/operators/sort.inc"
