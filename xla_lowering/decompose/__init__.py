"""Hard ops, written in easy ones. Each family's module adds its rules to `tables`."""

from xla_lowering.families import load_families

load_families(__name__)
