import inspect

import pytest
from google.protobuf import descriptor_pool

from deedbox.api.v1 import agents_pb2, rules_pb2, runs_pb2  # noqa: F401 (they fill the pool)
from deedbox.fast import fields


@pytest.mark.parametrize("name", dict(inspect.getmembers(fields, inspect.isclass)))
def test_the_fast_path_numbers_fields_as_the_proto_does(name):
    message = descriptor_pool.Default().FindMessageTypeByName(f"deedbox.v1.{name}")
    named = {key.lower(): number for key, number in vars(getattr(fields, name)).items() if key.isupper()}
    assert named
    assert named == {key: message.fields_by_name[key].number for key in named}
