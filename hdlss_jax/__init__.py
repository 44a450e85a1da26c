"""Monte Carlo for PCA when the dimension d dwarfs the sample size n, after Jung, Sen and Marron."""

import importlib
from typing import TYPE_CHECKING, Any

from hdlss_jax._checks import InputError
from hdlss_jax._version import __version__

if TYPE_CHECKING:
    from hdlss_jax import estimators, kernels, limits, plots
    from hdlss_jax.analysis.slopes import rates
    from hdlss_jax.analysis.summary import summarize
    from hdlss_jax.analysis.tables import export
    from hdlss_jax.analysis.wide import table
    from hdlss_jax.engine import geometry, statistics
    from hdlss_jax.engine.draw import draw
    from hdlss_jax.engine.evaluation import Statistic
    from hdlss_jax.engine.jobs import data_set
    from hdlss_jax.engine.replicate import Replicate, key, replicate
    from hdlss_jax.engine.result import Result
    from hdlss_jax.engine.simulate import simulate
    from hdlss_jax.inference import dual_pca, fit, plan, read_matrix
    from hdlss_jax.model import scores, tails, vectors
    from hdlss_jax.model.classes import Classes
    from hdlss_jax.model.spiked import SpikedModel
    from hdlss_jax.procedures.procedure import DataSet, Procedure
    from hdlss_jax.studies.run import study
    from hdlss_jax.studies.storage import open_study

# Names load on first use, so that `hdlss --help` and a bare import wait for nothing.
_MODULES = (
    "engine.geometry",
    "engine.statistics",
    "estimators",
    "kernels",
    "limits",
    "model.scores",
    "model.tails",
    "model.vectors",
    "plots",
)
_MEMBERS = {
    "analysis.slopes": ("rates",),
    "analysis.summary": ("summarize",),
    "analysis.tables": ("export",),
    "analysis.wide": ("table",),
    "engine.draw": ("draw",),
    "engine.evaluation": ("Statistic",),
    "engine.replicate": ("Replicate", "key", "replicate"),
    "engine.result": ("Result",),
    "engine.simulate": ("simulate",),
    "inference": ("dual_pca", "fit", "plan", "read_matrix"),
    "engine.jobs": ("data_set",),
    "model.classes": ("Classes",),
    "procedures.procedure": ("DataSet", "Procedure"),
    "model.spiked": ("SpikedModel",),
    "studies.run": ("study",),
    "studies.storage": ("open_study",),
}

__all__ = [
    "Classes", "DataSet", "InputError", "Procedure", "Replicate", "Result", "SpikedModel", "Statistic", "__version__",
    "data_set", "draw", "dual_pca", "estimators", "export", "fit", "geometry", "kernels", "key", "limits", "open_study",
    "plan", "plots", "rates", "read_matrix", "replicate", "scores", "simulate", "statistics", "study", "summarize",
    "table", "tails", "vectors",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module in _MODULES:
        if module.rpartition(".")[2] == name:
            return importlib.import_module(f"{__name__}.{module}")
    for module, members in _MEMBERS.items():
        if name in members:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
