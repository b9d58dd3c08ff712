"""The public classes and functions say what they take, and their examples run."""

import doctest
import inspect
import re
from dataclasses import fields
from typing import Any, get_overloads

import pytest

from evermeans import NGAC, Report, StreamingKMeans, load, metrics
from evermeans.streams import ingest

METHODS = {
    name: method
    for name, method in inspect.getmembers(StreamingKMeans, inspect.isfunction)
    if not name.startswith("_") and not name.endswith(("_request", "_routing"))  # scikit-learn documents those
}
FUNCTIONS = METHODS | {"load": load, "ingest": ingest, "agreement": metrics.agreement, "speedup": metrics.speedup}
CLASSES = {kind.__name__: kind for kind in (StreamingKMeans, NGAC, Report)}


def described(thing):
    return set(re.findall(r"^    \**(\w+): ", inspect.getdoc(thing), re.MULTILINE))


@pytest.mark.parametrize("name", FUNCTIONS | CLASSES)
def test_each_has_an_example_that_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc((FUNCTIONS | CLASSES)[name]), {}, name, None, 0)
    failures = []
    assert doctest.DocTestRunner(verbose=False).run(example, out=failures.append).attempted
    assert not failures, "".join(failures)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_describes_its_parameters_and_has_a_real_return_type(name):
    signature = inspect.signature(FUNCTIONS[name])
    assert signature.parameters.keys() - {"self"} <= described(FUNCTIONS[name])
    assert signature.return_annotation is not Any or get_overloads(FUNCTIONS[name])


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_describes_its_fields(name):
    assert {field.name for field in fields(CLASSES[name]) if field.init} <= described(CLASSES[name])


def test_every_fitted_attribute_is_described():
    attributes = {name for name in dir(StreamingKMeans) if re.fullmatch(r"[a-z]\w+_", name)}
    assert attributes - described(StreamingKMeans) == {"columns_"}  # which is for readers of files
