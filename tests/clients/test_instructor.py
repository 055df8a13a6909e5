import instructor
import pytest
from openai import OpenAI

from tests.clients import tasks
from tests.support.server import user


@pytest.mark.parametrize("options", [{}, {"mode": instructor.Mode.JSON}], ids=["tool", "json"])
def test_typed_output(server, options):
    person = instructor.from_openai(OpenAI(), **options).create(
        model=tasks.MODEL, response_model=tasks.Person, messages=[user(tasks.EXTRACT)]
    )
    assert person.model_dump() == tasks.ADA.model_dump()
