"""Keeps scikit-learn's conventions for an estimator, without depending on it."""

import sys
from dataclasses import fields
from importlib import import_module
from typing import Any, Self

from evermeans.errors import ParameterError, quote, quote_all
from evermeans.parameters import CommonParameters

CONTAINERS = ("default", "pandas", "polars")
WEIGHTED_METHODS = ("fit", "partial_fit", "score")


class Conventions(CommonParameters):
    """This gives an estimator the methods that scikit-learn's `clone`, pipelines and searches call."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters.

        Args:
            deep: Ignored, since no parameter is an estimator.

        Returns:
            Each parameter's value as it was given, by name.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(3, window=1000).get_params()["window"]
            1000
        """
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    def set_params(self, **parameters: Any) -> Self:
        """Change some parameters. Their values are checked when the estimator next uses them.

        Args:
            **parameters: The new values, by name.

        Returns:
            This estimator.

        Raises:
            ParameterError: A name is not that of a parameter.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> StreamingKMeans(3).set_params(missing="skip")
            StreamingKMeans(n_clusters=3, missing='skip')
        """
        if unknown := parameters.keys() - self.get_params().keys():
            raise ParameterError(
                f"there is no parameter {quote(min(unknown))}. They are {quote_all(self.get_params())}."
            )
        vars(self).update(parameters)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what kind of table `transform` and `fit_transform` give.

        Args:
            transform: "pandas" or "polars" for a dataframe, "default" for an array, or None for no change.

        Returns:
            This estimator.

        Example:
            >>> from evermeans import StreamingKMeans
            >>> model = StreamingKMeans(2).set_output(transform="pandas").fit([[0], [2], [10]])
            >>> model.transform([[3]]).to_dict("list")
            {'streamingkmeans0': [7.0], 'streamingkmeans1': [2.0]}
        """
        if transform not in (None, *CONTAINERS):
            raise ParameterError(f"transform must be one of {quote_all(CONTAINERS)}, not {transform!r}.")
        if transform:
            self._sklearn_output_config = {"transform": transform}  # under the name that `clone` copies
        return self

    def get_metadata_routing(self) -> Any:
        """Say what scikit-learn's metadata routing may pass to each method.

        Returns:
            A scikit-learn `MetadataRequest`.
        """
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in WEIGHTED_METHODS:
            getattr(request, method).add_request(param="sample_weight", alias=None)
        for learning in request.fit, request.partial_fit:
            learning.add_request(param="keys", alias=None)
        request.partial_fit.add_request(param="batch_id", alias=None)
        return request

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Say whether metadata routing passes `sample_weight` and `keys` to `fit`.

        Args:
            **requests: For `sample_weight` or `keys`: True to pass it, False not to, None to raise an error if it is
                given, or the name under which it is given.

        Returns:
            This estimator.
        """
        return self._request("fit", requests)

    def set_partial_fit_request(self, **requests: bool | str | None) -> Self:
        """Say whether metadata routing passes `sample_weight`, `keys` and `batch_id` to `partial_fit`.

        Args:
            **requests: For `sample_weight`, `keys` or `batch_id`, a value as in `set_fit_request`.

        Returns:
            This estimator.
        """
        return self._request("partial_fit", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Say whether metadata routing passes `sample_weight` to `score`.

        Args:
            **requests: For `sample_weight`, a value as in `set_fit_request`.

        Returns:
            This estimator.
        """
        return self._request("score", requests)

    def _request(self, method: str, requests: dict[str, bool | str | None]) -> Self:
        routing = self.get_metadata_routing()
        known = getattr(routing, method)
        if unknown := requests.keys() - known.requests.keys():
            raise ParameterError(f"{method} takes no {quote(min(unknown))}, only {quote_all(known.requests)}.")
        for name, alias in requests.items():
            known.add_request(param=name, alias=alias)
        self._metadata_request: Any = routing  # under the name that `clone` copies
        return self

    def __repr__(self) -> str:
        given = [(field, getattr(self, field.name)) for field in fields(self) if field.init]
        shown = [f"{field.name}={value!r}" for field, value in given if repr(value) != repr(field.default)]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type="clusterer",
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64"]),
            input_tags=InputTags(allow_nan=self.missing != "error"),
        )

    def _in_container(self, values: Any, names: Any, like: Any) -> Any:
        sklearn = sys.modules.get("sklearn")
        default = sklearn.get_config()["transform_output"] if sklearn else "default"
        container = getattr(self, "_sklearn_output_config", {}).get("transform", default)
        if container == "pandas":
            return import_module("pandas").DataFrame(
                values, like.index if hasattr(like, "iloc") else None, names(), copy=False
            )
        return (
            import_module("polars").DataFrame(values, list(names()), orient="row") if container == "polars" else values
        )
