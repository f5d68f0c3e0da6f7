"""One record for each aclnn operator that the plugin calls, in a module for each family."""

from xla_lowering.families import load_families

load_families(__name__)
