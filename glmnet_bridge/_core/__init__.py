"""The compiled core. Importing it picks the best instruction set that the processor has."""

import os

from glmnet_bridge._core import _native as native
from glmnet_bridge.errors import check_choice

__all__ = ["native"]

_choice = os.environ.get("GLMNET_BRIDGE_ISA") or native.instruction_sets()[-1]
check_choice("GLMNET_BRIDGE_ISA", _choice, native.instruction_sets())
native.use_instruction_set(_choice)
