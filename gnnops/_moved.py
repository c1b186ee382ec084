"""Modules that have moved. Pickles name a class by its module, so the old names still import."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "gnnops.graph": "gnnops.plans.graph",
    "gnnops.group": "gnnops.plans.group",
    "gnnops.accelerate": "gnnops.pyg.accelerate",
    "gnnops.nn.accelerated": "gnnops.pyg.accelerated",
    "gnnops.nn.conv": "gnnops.pyg.layers.base",
    "gnnops.nn.attention": "gnnops.pyg.layers.attention",
    "gnnops.nn.convolution": "gnnops.pyg.layers.convolution",
    "gnnops.nn.gated": "gnnops.pyg.layers.gated",
    "gnnops.nn.gin": "gnnops.pyg.layers.gin",
    "gnnops.nn.pna": "gnnops.pyg.layers.pna",
    "gnnops.pattern": "gnnops.plans.pattern",
    "gnnops.template": "gnnops.plans.template",
}


def old_paths(cls: type) -> list[str]:
    """The dotted names under which earlier versions pickled `cls`."""
    return [f"{old}.{cls.__qualname__}" for old, new in MOVED.items() if new == cls.__module__]


class _OldNames(MetaPathFinder, Loader):
    """Imports the new module when an old name is first asked for."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.append(_OldNames())
