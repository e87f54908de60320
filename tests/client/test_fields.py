import inspect

import pytest
from google.protobuf import descriptor_pool

from deedbox.api.v1 import agents_pb2, rules_pb2, runs_pb2  # noqa: F401 (they fill the pool)
from deedbox.fast import fields, more_fields

MESSAGES = {
    name: kind for each in (fields, more_fields) for name, kind in inspect.getmembers(each, inspect.isclass)
}


@pytest.mark.parametrize("name", MESSAGES)
def test_the_fast_path_numbers_fields_as_the_proto_does(name):
    message = descriptor_pool.Default().FindMessageTypeByName(f"deedbox.v1.{name}")
    named = {key.lower(): number for key, number in vars(MESSAGES[name]).items() if key.isupper()}
    assert named
    assert named == {key: message.fields_by_name[key].number for key in named}
