"""LLVM's optimiser, for either device."""

from typing import Any

from llvmlite import binding as llvm


def optimised(source: str, entry: str, machine: Any) -> Any:
    """The IR in `source` as one function, `entry`, with everything inlined into it."""
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = True
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
