# The Bazel build. CMakeLists.txt is the same for pip; both take their sources from globs.
# jax_npu loads the two libraries from a folder jax_npu_plugin/ on Python's path.

COPTS = [
    "-std=c++20",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
]

LINKOPTS = [
    "-ldl",
    "-pthread",
]

cc_library(
    name = "cann_declarations",
    hdrs = glob(["pjrt/cann/**/*.h"]),
    textual_hdrs = glob(["pjrt/cann/**/*.inc"]),
)

cc_binary(
    name = "libnpu_simulator.so",
    srcs = glob([
        "simulator/**/*.cc",
        "simulator/**/*.h",
    ]),
    copts = COPTS + [
        "-O3",
        "-fno-math-errno",
        "-fno-trapping-math",
    ],
    linkopts = LINKOPTS + [
        "-Wl,--version-script=$(location simulator/abi/exports.lds)",
        "-Wl,-Bsymbolic",
    ],
    linkshared = True,
    deps = [
        "simulator/abi/exports.lds",
        ":cann_declarations",
    ],
)

cc_binary(
    name = "_plugin.so",
    srcs = glob([
        "pjrt/**/*.cc",
        "pjrt/**/*.h",
    ]),
    copts = COPTS + ["-O2"],
    linkopts = LINKOPTS + ["-Wl,--version-script=$(location pjrt/exports.lds)"],
    linkshared = True,
    deps = [
        "pjrt/exports.lds",
        ":cann_declarations",
        "@headers//:pjrt",
        "@headers//:pybind11",
        "@headers//:python",
        "@headers//:xla_ffi",
    ],
)
