"""Build the reference from the docstrings, with pdoc. Run: python docs/reference.py FOLDER"""

import inspect
import sys
from pathlib import Path

import pdoc

import hdlss_jax as hd

# The package loads its names on first use, and pdoc looks only at those that are loaded.
public = {name: getattr(hd, name) for name in hd.__all__}
vars(hd).update(public)
# Some modules, such as `hd.scores`, live in a folder that is not public.
nested = [x.__name__ for name, x in public.items() if inspect.ismodule(x) and x.__name__ != f"hdlss_jax.{name}"]
pdoc.render.configure(docformat="google", show_source=False, include_undocumented=False)
pdoc.pdoc("hdlss_jax", *nested, output_directory=Path(sys.argv[1]))
