"""Prints how far the cost model is from the measurements that it was not fitted to."""

from measured import errors, measurements
from traced_steps import STEPS

if __name__ == "__main__":
    held_out = [row for row in measurements() if not row.is_fitted]
    print("| Family | Rows | Median ratio | Median error | 90th percentile |")
    print("|---|--:|--:|--:|--:|")
    for family in (*sorted({row.family for row in held_out}), "all"):
        rows = [row for row in held_out if family in (row.family, "all")]
        print(f"| {family} | {len(rows)} |", *(f"{figure:.2f} |" for figure in errors(rows)))
    for step, seconds in STEPS.items():
        print(f"{step.__name__}: {step().device_seconds / seconds:.2f} of {seconds * 1e3:.2f} ms")
