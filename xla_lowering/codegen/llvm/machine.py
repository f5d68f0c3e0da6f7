"""From LLVM's text to an object file that the simulator can load."""

from __future__ import annotations

import functools

import llvmlite.binding as llvm


@functools.cache
def _host(optimises: bool) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    if "avx2" in features:  # On an EPYC, its gather is slower than a load for each lane.
        features["prefer-no-gather"] = True
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=features.flatten(),
        opt=2 if optimises else 0,
        reloc="pic",
        codemodel="small",
    )


@functools.lru_cache(maxsize=512)  # Groups of different shapes often have the same loops.
def compile_object(text: str, optimises: bool) -> bytes:
    machine = _host(optimises)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context keeps every constant that it has seen, so each kernel has its own.
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        module.verify()
        return machine.emit_object(module)
