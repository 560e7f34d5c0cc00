"""The SVR estimators that the `estimator` argument of `identify` can name."""

from typing import Any

from sysid_sparse.errors import ParameterError

ESTIMATOR_CLASS_NAMES = {
    "linf": "LInfSVR",
    "l1": "L1SVR",
    "lssvr": "LSSVR",
    "epsilon": "EpsilonSVR",
}


def parse_estimator_name(estimator: Any) -> str:
    """Return "linear" or a key of `ESTIMATOR_CLASS_NAMES`, from a key, a class or its name."""
    text = estimator.__name__ if isinstance(estimator, type) else estimator
    class_names = {**ESTIMATOR_CLASS_NAMES, "linear": "linear"}
    for name, class_name in class_names.items():
        if isinstance(text, str) and text.lower() in (name, class_name.lower()):
            return name
    raise ParameterError(
        f"estimator must be one of {list(class_names)}; got {estimator!r}. To use an estimator "
        "instance with fixed hyperparameters, call fit and then refine."
    )


def load_estimator_class(name: str) -> Any:
    """Import and return the estimator class for a key of `ESTIMATOR_CLASS_NAMES`."""
    # Deferred: scikit-learn is slow to import, and seldom needed.
    from sysid_sparse.svr.epsilon_svr import EpsilonSVR
    from sysid_sparse.svr.l1_svr import L1SVR
    from sysid_sparse.svr.linf_svr import LInfSVR
    from sysid_sparse.svr.ls_svr import LSSVR

    classes = {cls.__name__: cls for cls in (LInfSVR, L1SVR, LSSVR, EpsilonSVR)}
    return classes[ESTIMATOR_CLASS_NAMES[name]]
