#!/bin/sh
# Stands in for bishengir-compile and hivmc together. Whatever the source, its kernel computes
# |x| * 3 - 1 for the simulator, with a flaw that the length of x chooses. See test_trials.py.
[ "$1" = --help ] && exit
length=$(grep -o -m1 'sizes: \[[0-9]*' kernel.mlir | cut -d[ -f2)
cat > final.mlir <<'END'
func.func @kernel_infer_task_type_function() {
  %task = arith.constant 10 : i8
  return %task : i8
}
END
role() { printf '%s {hacc.arg_type<%s>}, ' "$1" "$2"; }
echo "func.func @kernel($(role '%ffts: i64' ffts_base_address; role '%lock: memref<?xi8>' \
  sync_block_lock; role '%workspace: memref<?xi8>' workspace)%x: memref<?xf32>, %y: memref<?xf32>," \
  "%i: i32, %j: i32, %k: i32) attributes {hacc.entry}" >> final.mlir
cc -c -O1 -fPIC -fno-stack-protector -xc - -o kernel.o -DN="${length:-0}" <<'END'
void kernel(float** arguments) {
  float *x = arguments[3], *y = arguments[4];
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
