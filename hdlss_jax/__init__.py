"""Monte Carlo for PCA when the dimension d dwarfs the sample size n, after Jung, Sen and Marron."""

import importlib
from typing import TYPE_CHECKING, Any

from hdlss_jax._checks import InputError
from hdlss_jax._version import __version__

if TYPE_CHECKING:
    from hdlss_jax import kernels
    from hdlss_jax.engine.draw import draw
    from hdlss_jax.engine.fields import Replicate, Statistic
    from hdlss_jax.engine.replicate import key, replicate
    from hdlss_jax.engine.result import Result
    from hdlss_jax.engine.simulate import simulate
    from hdlss_jax.model import scores, tails
    from hdlss_jax.model.spiked import SpikedModel

# Names load on first use, so that `hdlss --help` and a bare import wait for nothing.
_MODULES = {
    "estimators": "estimators",
    "geometry": "engine.geometry",
    "kernels": "kernels",
    "limits": "limits",
    "plots": "plots",
    "statistics": "engine.statistics",
    "scores": "model.scores",
    "tails": "model.tails",
}
_MEMBERS = {
    "Replicate": "engine.fields",
    "Result": "engine.result",
    "SpikedModel": "model.spiked",
    "Statistic": "engine.fields",
    "draw": "engine.draw",
    "dual_pca": "inference",
    "export": "studies",
    "fit": "inference",
    "open_study": "studies",
    "plan": "inference",
    "rates": "studies",
    "read_matrix": "inference",
    "study": "studies",
    "summarize": "studies",
    "key": "engine.replicate",
    "replicate": "engine.replicate",
    "simulate": "engine.simulate",
}

__all__ = [
    "InputError",
    "Replicate",
    "Result",
    "SpikedModel",
    "Statistic",
    "__version__",
    "draw",
    "kernels",
    "key",
    "replicate",
    "scores",
    "simulate",
    "tails",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    if name in _MEMBERS:
        return getattr(importlib.import_module(f"{__name__}.{_MEMBERS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
