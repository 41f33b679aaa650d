"""The old names of modules, which users' pickles still hold. Importing this makes them known."""

import sys
from importlib import import_module

_NEW_NAMES = {
    "keops.deferred": "notation.deferred",
    "keops.deferred_solve": "notation.deferred_solve",
    "keops.marks": "operands.marks",
    "keops.methods": "notation.keops_methods",
    "notation.operands": "operands",
}

for _old, _new in _NEW_NAMES.items():
    sys.modules[f"lazyred.{_old}"] = import_module(f"lazyred.{_new}")
