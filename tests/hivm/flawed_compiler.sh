#!/bin/sh
# Stands in for bishengir-compile and hivmc together. Whatever the source, its kernel computes
# |x| * 3 - 1 for the simulator, with a flaw that the length of x chooses. See test_trials.py.
length=$(grep -o -m1 '[0-9]*xf32' kernel.mlir | head -1 | cut -dx -f1)
# The longest never runs, but must look worth a trial.
[ "$length" -gt 1000 ] && blocks='hacc.block_dim = 40 : i64, '
echo "func.func @kernel(%a {input_idx<0>}, %b {output_idx<0>}) attributes {${blocks}hacc.entry, core_type<AIV>}" \
  > module.hivm.opt.mlir
cc -c -O1 -fPIC -fno-stack-protector -xc - -o kernel.o -DN="$length" <<'END'
void kernel(float** arrays) {
  float *x = arrays[0], *y = arrays[1];
  for (int i = 0; i < N - (N == 101); ++i) {
    if (N == 103) y[i] = 0;
    y[i] = N == 102 && x[i] != x[i] ? 0 : __builtin_fabsf(x[i]) * (N == 104 ? 3.001f : 3) - 1;
  }
  if (N == 105) for (volatile int i = 0; i < 4000000;) ++i;
  if (N == 106) y[N] = 0;
  if (N == 107) __builtin_trap();
  if (N == 108) for (;;);
}
END
objcopy -R .data -R .bss -R .eh_frame kernel.o  # The loader takes nothing writable, even if empty.
