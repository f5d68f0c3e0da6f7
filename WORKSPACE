workspace(name = "jax_npu")

load("//:headers.bzl", "python_headers")

python_headers(name = "headers")
